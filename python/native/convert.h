// Between Python's objects and the SDK's: errors, text, buffers and headers. All need the GIL.

#ifndef XRCBUS_PYTHON_NATIVE_CONVERT_H_
#define XRCBUS_PYTHON_NATIVE_CONVERT_H_

#include <pybind11/pybind11.h>

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "xrcbus/message.h"

namespace xrcbus::python {

namespace py = pybind11;

// Takes a new reference from Python's C API, where null means an exception.
inline py::object Own(PyObject* object) {
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

// A byte that is not UTF-8 becomes a lone surrogate, as in file names, and Bytes restores it.
inline py::object ToStr(std::string_view text) {
  return Own(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape"));
}

inline py::object ToAscii(std::string_view text) {
  py::object made = Own(PyUnicode_New(static_cast<Py_ssize_t>(text.size()), 127));
  text.copy(static_cast<char*>(PyUnicode_DATA(made.ptr())), text.size());
  return made;
}

inline py::object ToBytes(std::string_view bytes) {
  return Own(PyBytes_FromStringAndSize(bytes.data(), bytes.size()));
}

inline py::list ToPairs(const Headers& headers) {
  py::list pairs;
  for (const auto& [name, value] : headers) pairs.append(py::make_tuple(ToStr(name), ToStr(value)));
  return pairs;
}

// The module xrcbus._errors. It is kept from the start, as nothing can be imported during exit.
inline py::handle errors;

inline py::object ToException(const absl::Status& status) {
  return errors.attr("from_status")(static_cast<int>(status.code()),
                                    ToStr(std::string(status.message())));
}

[[noreturn]] inline void Raise(const py::object& exception) {
  PyErr_SetObject(py::type::handle_of(exception).ptr(), exception.ptr());
  throw py::error_already_set();
}

inline void Check(const absl::Status& status) {
  if (!status.ok()) Raise(ToException(status));
}

template <typename Value>
Value Check(absl::StatusOr<Value> result) {
  Check(result.status());
  return *std::move(result);
}

// The bytes of a str, as UTF-8, or of any buffer, in C order. They stay where they are while this
// and the object live, so they may be read without the GIL.
class Bytes {
 public:
  Bytes(py::handle object, const char* what) {
    if (PyBytes_Check(object.ptr())) {
      View(object);
    } else if (PyUnicode_Check(object.ptr())) {
      Encode(object);
    } else if (PyObject_CheckBuffer(object.ptr()) != 0) {
      Export(object);
    } else {
      throw py::type_error(std::string(what) + " must be str, bytes or another buffer, not " +
                           Py_TYPE(object.ptr())->tp_name);
    }
  }

  std::string_view view() const { return view_; }

 private:
  static constexpr char kHasObjects[] =
      "an array of Python objects holds only their addresses; encode them";

  void View(py::handle bytes) {
    view_ = std::string_view(PyBytes_AS_STRING(bytes.ptr()), PyBytes_GET_SIZE(bytes.ptr()));
  }

  void Encode(py::handle text) {
    if (PyUnicode_IS_ASCII(text.ptr())) {
      view_ = std::string_view(static_cast<const char*>(PyUnicode_DATA(text.ptr())),
                               PyUnicode_GET_LENGTH(text.ptr()));
    } else {
      View(kept_ = Own(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
    }
  }

  void Export(py::handle object) {
    // NumPy has no buffer format for times, and refuses to export an array that holds any.
    PyObject* const memory = PyMemoryView_FromObject(object.ptr());
    if (memory == nullptr && PyErr_ExceptionMatches(PyExc_ValueError) != 0) {
      py::error_already_set refusal;
      if (!py::hasattr(object, "dtype")) throw std::move(refusal);
      if (py::bool_(object.attr("dtype").attr("hasobject"))) throw py::type_error(kHasObjects);
      return View(kept_ = object.attr("tobytes")());
    }
    kept_ = Own(memory);
    const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(kept_.ptr());
    // In a buffer's format, O is a Python object, and a field's name lies between colons.
    bool in_name = false;
    for (const char code : std::string_view(buffer.format)) {
      in_name ^= code == ':';
      if (code == 'O' && !in_name) throw py::type_error(kHasObjects);
    }
    if (PyBuffer_IsContiguous(&buffer, 'C') != 0) {
      view_ = std::string_view(static_cast<const char*>(buffer.buf), buffer.len);
    } else {
      View(kept_ = Own(PyBytes_FromObject(kept_.ptr())));
    }
  }

  py::object kept_;
  std::string_view view_;
};

// From None, or pairs of a name and a value.
inline Headers ToHeaders(py::handle pairs) {
  Headers headers;
  if (pairs.is_none()) return headers;
  for (const py::handle pair : pairs) {
    const py::object name = pair[py::int_(0)], value = pair[py::int_(1)];
    headers.emplace_back(Bytes(name, "a header's name").view(),
                         Bytes(value, "a header's value").view());
  }
  return headers;
}

}  // namespace xrcbus::python

#endif  // XRCBUS_PYTHON_NATIVE_CONVERT_H_
