// Passing a model's inputs and outputs. A small model's step takes a few microseconds, so arrays pass through
// the buffer protocol, which is several times faster than DLPack.
#pragma once

#include <algorithm>
#include <cstring>
#include <forward_list>

#include "bindings.h"
#include "rondel/audio_stream.h"
#include "rondel/internal/dtype_info.h"

namespace rondel::python {

// Keeps an array's memory in place for a call.
struct Buffer : Py_buffer {
  Buffer() : Py_buffer{} {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }

  bool open(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), this, PyBUF_C_CONTIGUOUS | flags) == 0) return true;
    PyErr_Clear();
    return false;
  }

  // The buffer protocol's format codes for a kind of NumPy dtype.
  static const char* format_codes(char numpy_kind) {
    switch (numpy_kind) {
      case 'f':
        return "efd";
      case 'i':
        return "bhilq";
      case 'u':
        return "BHILQ";
      case 'b':
        return "?";
      default:
        return "";
    }
  }

  // Whether the array can be read as `dtype` where it lies.
  bool holds(DType dtype) const {
    const DTypeInfo& info = dtype_info(dtype);
    return itemsize == info.item_size && std::strlen(format) == 1 &&
           std::strchr(format_codes(info.numpy_kind), format[0]) != nullptr &&
           reinterpret_cast<uintptr_t>(buf) % itemsize == 0;
  }
};

// Ports, with their names as Python strings.
struct Names {
  const std::vector<Port>& ports;
  std::vector<nb::object> keys;

  explicit Names(const std::vector<Port>& of) : ports(of) {
    // Interned, so that all of a model's streams share them.
    for (const Port& port : ports) {
      PyObject* key = text_of(port.name).release().ptr();
      PyUnicode_InternInPlace(&key);
      keys.push_back(nb::steal(key));
    }
  }
};

// A function from rondel/_ports.py, which converts or refuses inputs that are not a dict of arrays of the
// right dtypes.
inline auto helper(const char* name) {
  return [name](const auto&... arguments) {
    return calling_python([&] { return nb::module_::import_("rondel._ports").attr(name)(arguments...); });
  };
}

// Views of a call's inputs, and the buffers and tensors that keep them valid.
class Inputs {
 public:
  void add(nb::handle given, const Names& names) {
    const nb::object feeds =
        PyDict_Check(given.ptr()) ? nb::borrow(given) : helper("as_feeds")(given, names.keys);
    Py_ssize_t found = 0;
    for (size_t i = 0; i < names.keys.size(); ++i) {
      TensorView& view = views.emplace_back();
      const nb::object value = nb::borrow(PyDict_GetItem(feeds.ptr(), names.keys[i].ptr()));
      if (!value) continue;
      ++found;
      const DType dtype = names.ports[i].dtype;
      if (Buffer& buffer = buffers_.emplace_front();
          buffer.open(value, PyBUF_FORMAT) && buffer.holds(dtype)) {
        view = {buffer.buf, dtype, {buffer.shape, static_cast<size_t>(buffer.ndim)}};
      } else {
        const Tensor tensor = nb::cast<Tensor>(helper("as_input")(value, names.keys[i], to_string(dtype)));
        view = view_of(tensors_.emplace_front(tensor, tensor.storage().hold()).first);
      }
    }
    if (found != PyDict_Size(feeds.ptr())) helper("refuse_names")(feeds, names.keys);
  }

  std::vector<TensorView> views;

 private:
  std::forward_list<Buffer> buffers_;
  std::forward_list<std::pair<Tensor, std::shared_ptr<std::byte>>> tensors_;
};

// An array of this dtype and shape, and the address of its values.
inline std::pair<nb::object, void*> new_array(const TensorView& like) {
  // Kept for the life of the process.
  static const nb::handle empty = nb::object(nb::module_::import_("numpy").attr("empty")).release();
  static nb::handle dtypes[static_cast<int>(DType::uint64) + 1];
  nb::handle& dtype = dtypes[static_cast<int>(like.dtype)];
  if (!dtype) dtype = helper("numpy_dtype")(to_string(like.dtype)).release();
  const nb::object shape = nb::steal(PyTuple_New(std::ssize(like.shape)));
  for (int64_t axis = 0; axis < std::ssize(like.shape); ++axis)
    PyTuple_SetItem(shape.ptr(), axis, PyLong_FromLongLong(like.shape[axis]));
  nb::object array = empty(shape, dtype);
  Buffer buffer;
  if (!buffer.open(array, PyBUF_WRITABLE)) throw Error("NumPy gave an array that cannot be written");
  return {std::move(array), buffer.buf};
}

inline nb::dict copies_of(std::span<const TensorView> views, const Names& names) {
  nb::dict arrays;
  for (size_t k = 0; k < views.size(); ++k) {
    const auto [array, data] = new_array(views[k]);
    std::copy_n(static_cast<const std::byte*>(views[k].data), views[k].nbytes(),
                static_cast<std::byte*>(data));
    arrays[names.keys[k]] = array;
  }
  return arrays;
}

using PortFields = std::tuple<nb::object, std::string_view, decltype(Port::shape)>;

inline std::vector<PortFields> fields_of(const Names& names) {
  std::vector<PortFields> fields;
  for (const Port& port : names.ports)
    fields.emplace_back(names.keys[fields.size()], to_string(port.dtype), port.shape);
  return fields;
}

// In stream.cc.
void bind_streams(nb::module_& module);
nb::object bound(Stream stream);
nb::object bound_audio(const Model& model, AudioOptions options);

}  // namespace rondel::python
