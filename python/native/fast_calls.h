// The two calls that run for every message, on Python's own API. pybind11's way in would cost more
// than either of them. xrcbus/_core.pyi describes them.

#ifndef XRCBUS_PYTHON_NATIVE_FAST_CALLS_H_
#define XRCBUS_PYTHON_NATIVE_FAST_CALLS_H_

#include <span>

#include "python/native/connection.h"

namespace xrcbus::python {

using Arguments = std::span<PyObject* const>;

// Makes a builtin function of `kCall(self, arguments)`, which has `kCount` arguments.
template <py::object (*kCall)(PyObject*, Arguments), Py_ssize_t kCount>
py::object Builtin(const char* name, py::handle self) {
  using Fast = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
  const Fast entry = [](PyObject* bound, PyObject* const* given, Py_ssize_t count) -> PyObject* {
    try {
      if (count != kCount) throw py::type_error("the number of arguments is wrong");
      return kCall(bound, {given, kCount}).release().ptr();
    } catch (py::error_already_set& error) {
      error.restore();
    } catch (const py::builtin_exception& error) {
      error.set_error();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    }
    return nullptr;
  };
  static PyMethodDef method = {
      name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)), METH_FASTCALL};
  return Own(PyCFunction_New(&method, self.ptr()));
}

// `self` is a tuple: the address of a Connection, and the object that keeps it.
inline py::object Publish(PyObject* self, Arguments given) {
  const auto* const connection =
      static_cast<const Connection*>(PyLong_AsVoidPtr(PyTuple_GET_ITEM(self, 0)));
  const double timeout = PyFloat_AsDouble(given[5]);
  if (timeout == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return py::bool_(connection->Publish(given[0], given[1], given[2], given[3], given[4], timeout));
}

inline py::object Publisher(const py::object& connection) {
  const py::object address = Own(PyLong_FromVoidPtr(&connection.cast<Connection&>()));
  return Builtin<Publish, 6>("publish", py::make_tuple(address, connection));
}

inline py::object Take(PyObject* /*self*/, Arguments given) {
  const py::handle queue = given[0], taken = given[1];
  const Py_ssize_t most = PyLong_AsSsize_t(given[2]);
  if (!PyList_Check(taken.ptr()) || most < 0) throw py::type_error("take needs a list and a count");
  const bool jobs = given[3] == Py_True;
  const py::object pop = queue.attr(message_type.popleft);
  // Nothing here gives up the GIL while the queue is being looked at.
  while (PyList_GET_SIZE(taken.ptr()) < most && py::len(queue) > 0) {
    py::object entry = Own(PyObject_CallNoArgs(pop.ptr()));
    if (!message_type.Has(entry)) return entry;
    if (PyList_Append(taken.ptr(), entry.ptr()) != 0) throw py::error_already_set();
    if (!jobs) message_type.Set(entry, MessageType::kHeld, py::none());
  }
  return py::none();
}

}  // namespace xrcbus::python

#endif  // XRCBUS_PYTHON_NATIVE_FAST_CALLS_H_
