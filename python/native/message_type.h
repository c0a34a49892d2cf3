// Makes objects of xrcbus.Message by filling their slots: calling the class would cost several
// times as much. Everything needs the GIL.

#ifndef XRCBUS_PYTHON_NATIVE_MESSAGE_TYPE_H_
#define XRCBUS_PYTHON_NATIVE_MESSAGE_TYPE_H_

#include <Python.h>
#include <structmember.h>

#include <array>
#include <cstdint>
#include <utility>

#include "python/native/convert.h"

namespace xrcbus::python {

class MessageType {
 public:
  enum Slot : uint8_t { kSubject, kPayload, kTime, kCursor, kSource, kHeld, kSeldom, kSlots };

  // The classes are kept from the start, as nothing can be imported during exit.
  void Load() {
    const py::module_ module = py::module_::import("xrcbus._message");
    usual_ = py::object(module.attr("Message")).release();
    large_ = py::object(module.attr("LargeMessage")).release();
    popleft = Own(PyUnicode_InternFromString("popleft")).release();
    constexpr std::array<const char*, kSlots> kNames = {"subject", "payload", "time_ns", "cursor",
                                                        "_source", "_held",   "_seldom"};
    for (size_t slot = 0; slot < kSlots; ++slot) {
      const py::object member = usual_.attr(kNames[slot]);
      offsets_[slot] = reinterpret_cast<PyMemberDescrObject*>(member.ptr())->d_member->offset;
    }
  }

  py::object New(bool large) const {
    auto* const type = reinterpret_cast<PyTypeObject*>((large ? large_ : usual_).ptr());
    py::object made = Own(type->tp_alloc(type, 0));
    // Nothing in it can lead back to it, so the collector need not visit a queue of thousands.
    PyObject_GC_UnTrack(made.ptr());
    return made;
  }
  bool Has(py::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(usual_.ptr())) != 0;
  }
  void Set(py::handle message, Slot slot, py::object value) const {
    auto* const place = reinterpret_cast<char*>(message.ptr()) + offsets_[slot];
    Py_XDECREF(std::exchange(*reinterpret_cast<PyObject**>(place), value.release().ptr()));
  }

  py::handle popleft;  // The name, for the queues that hold them.

 private:
  py::handle usual_;
  py::handle large_;
  std::array<Py_ssize_t, kSlots> offsets_ = {};
};

inline MessageType message_type;

}  // namespace xrcbus::python

#endif  // XRCBUS_PYTHON_NATIVE_MESSAGE_TYPE_H_
