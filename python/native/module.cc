// xrcbus._core: the little of the Python package that has to be C++. It is one translation unit,
// since pybind11 is slow to compile.

#include <pthread.h>
#include <pybind11/pybind11.h>

#include "python/native/connection.h"
#include "python/native/fast_calls.h"

namespace xrcbus::python {
namespace {

py::object Info(const Connection& connection) {
  const ConnectionInfo info = connection.client().info();
  return py::make_tuple(info.connected, ToStr(info.server), ToStr(info.device),
                        c::NameOf(info.transport), ToStr(info.fallback_reason),
                        ToStr(info.private_domain_reason), info.shards, info.max_payload);
}

py::list Consumers(const Connection& connection, double timeout) {
  Client& client = connection.client();
  py::list rows;
  for (const ConsumerInfo& info :
       Check(CallWithoutGil([&] { return client.Consumers(absl::Seconds(timeout)); }))) {
    rows.append(py::make_tuple(ToStr(info.name), ToStr(info.pattern), ToStr(info.user),
                               info.connected, info.lag, info.lag_exact));
  }
  return rows;
}

void DeleteConsumer(const Connection& connection, py::handle name, double timeout) {
  Client& client = connection.client();
  const Bytes text(name, "the name");
  Check(CallWithoutGil([&] { return client.DeleteConsumer(text.view(), absl::Seconds(timeout)); }));
}

// Python drops a loop's iterator while the exception that leaves the loop is still being raised.
// Only C can see that exception, since a __del__ runs with it put aside.
py::object OnUnwind(const py::object& call) {
  const auto destroy = [](PyObject* capsule) {
    const bool unwinding = PyErr_Occurred() != nullptr;
    const py::error_scope put_aside;
    const py::object kept = Own(static_cast<PyObject*>(PyCapsule_GetPointer(capsule, nullptr)));
    if (!unwinding) return;
    PyObject* const result = PyObject_CallNoArgs(kept.ptr());
    result != nullptr ? Py_DecRef(result) : PyErr_WriteUnraisable(kept.ptr());
  };
  py::object capsule = Own(PyCapsule_New(call.ptr(), nullptr, destroy));
  call.inc_ref();
  return capsule;
}

// Binds a call of the client's that takes only a timeout.
template <auto kCall>
void Waiting(const Connection& connection, double timeout) {
  Client& client = connection.client();
  Check(CallWithoutGil([&] { return (client.*kCall)(absl::Seconds(timeout)); }));
}

void Define(py::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
  errors = py::module_::import("xrcbus._errors").release();
  message_type.Load();
  module.attr("take") = Builtin<Take, 4>("take", py::none());
  module.attr("VERSION") = ToStr(Version());
  module.def("check", [](py::handle text, bool pattern) {
    const Bytes bytes(text, pattern ? "the pattern" : "the subject");
    Check(pattern ? CheckPattern(bytes.view()) : CheckSubject(bytes.view()));
  });
  module.def("on_unwind", OnUnwind);

  py::class_<Held>(module, "Held")
      .def_readwrite("automatic", &Held::automatic)
      .def("ack", &Held::Ack)
      .def("nak", &Held::Nak)
      .def("in_progress", &Held::InProgress);

  py::class_<Landed>(module, "Landed", py::buffer_protocol()).def_buffer([](const Landed& landed) {
    const std::string_view payload = landed.message->payload();
    return py::buffer_info(reinterpret_cast<const uint8_t*>(payload.data()), std::ssize(payload));
  });
  py::class_<Room>(module, "Room", py::buffer_protocol())
      .def("end", &Room::End)
      .def_buffer([](Room& room) {
        return py::buffer_info(reinterpret_cast<uint8_t*>(room.payload.data()),
                               std::ssize(room.payload));
      });

  using Handle = ProcessBound<Subscription>;
  py::class_<Handle>(module, "Subscription")
      .def("expired", [](const Handle& handle) { return handle->expired(); })
      .def("unsubscribe", [](const Handle& handle) {
        CallWithoutGil([&subscription = *handle] { subscription.Unsubscribe(); });
      });

  py::class_<Connection>(module, "Connection")
      .def(py::init<py::handle, const py::dict&, py::dict>())
      .def("publisher", Publisher)
      .def("claim", &Connection::ClaimRoom)
      .def("subscribe", &Connection::Subscribe)
      .def("request", &Connection::Request)
      .def("poll", &Connection::Poll)
      .def("drain", &Connection::Drain)
      .def("flush", Waiting<&Client::Flush>)
      .def("close", Waiting<&Client::Close>)
      .def("consumers", Consumers)
      .def("delete_consumer", DeleteConsumer)
      .def("info", Info)
      .def("fd", [](const Connection& connection) { return connection.client().fd(); })
      .def("check", [](const Connection& connection) { Check(connection.client().status()); })
      .def("stats", [](const Connection& connection, double timeout) {
        Client& client = connection.client();
        return ToStr(Check(CallWithoutGil([&] { return client.Stats(absl::Seconds(timeout)); })));
      });
}

}  // namespace
}  // namespace xrcbus::python

PYBIND11_MODULE(_core, module) { xrcbus::python::Define(module); }
