// rondel.Storage, under the names of PyTorch's UntypedStorage.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>

#include "bindings.h"
#include "rondel/error.h"
#include "rondel/internal/dtype_info.h"
#include "rondel/internal/storage_ticket.h"
#include "rondel/sharing.h"

namespace rondel::python {
namespace {

using namespace nb::literals;
using Hold = std::shared_ptr<std::byte>;
using std::to_string;

constexpr auto kSelf = nb::rv_policy::none;

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  try {
    const Storage& storage = nb::cast<const Storage&>(nb::handle(self));
    if (storage.device().type == DeviceType::cuda) throw Error("storage: it is on a GPU; copy it with cpu()");
    auto hold = std::make_unique<Hold>(storage.hold());
    static std::byte nothing;
    std::byte* const data = *hold ? hold->get() : &nothing;
    if (PyBuffer_FillInfo(view, self, data, storage.nbytes(), storage.is_read_only(), flags) != 0) return -1;
    view->internal = hold.release();
    return 0;
  } catch (const std::exception& error) {
    view->obj = nullptr;
    set_buffer_error(error.what());
    return -1;
  }
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) { delete static_cast<Hold*>(view->internal); }

const PyType_Slot kSlots[]{{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                           {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
                           {0, nullptr}};

std::byte to_byte(int64_t value) {
  if (value < 0 || value > 255) throw Error("storage: a byte is " + to_string(value) + ", expected 0 to 255");
  return static_cast<std::byte>(value);
}

int64_t checked_index(const Storage& storage, int64_t index) {
  if (index < -storage.nbytes() || index >= storage.nbytes()) {
    fail_index("storage: index " + to_string(index) + " is outside its " + to_string(storage.nbytes()) +
               " bytes");
  }
  return index;
}

Storage slice_of(const Storage& storage, const nb::slice& slice) {
  const auto [start, stop, step, length] = slice.compute(storage.nbytes());
  if (step != 1) throw Error("storage: a slice has step " + to_string(step) + ", expected 1");
  return storage.slice(start, start + static_cast<int64_t>(length));
}

std::endian order_from(const std::optional<std::string_view>& name, DType dtype) {
  if (name == "little") return std::endian::little;
  if (name == "big") return std::endian::big;
  if (name == "native" || (!name && dtype_info(dtype).word_size() == 1)) return std::endian::native;
  throw Error("storage: byte_order is " + std::string(name.value_or("missing")) +
              ", expected little, big or native for " + std::string(rondel::to_string(dtype)));
}

Storage from_buffer(nb::handle source, std::optional<std::string_view> byte_order, int64_t count,
                    int64_t offset, nb::handle dtype_name) {
  const DType dtype = dtype_from(dtype_name);
  const std::endian order = order_from(byte_order, dtype);
  const nb::object dense = nb::steal(PyMemoryView_GetContiguous(source.ptr(), PyBUF_READ, 'C'));
  if (!dense) throw nb::python_error();
  Py_buffer view;
  if (PyObject_GetBuffer(dense.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  if (offset < 0 || offset > view.len) {
    throw Error("storage: offset is " + to_string(offset) + ", expected 0 to " + to_string(view.len));
  }
  const int64_t most = (view.len - offset) / item_size(dtype);
  if (count < -1 || count > most) {
    throw Error("storage: count is " + to_string(count) + ", the buffer has " + to_string(most) +
                " elements");
  }
  const size_t nbytes = count < 0 ? view.len - offset : count * item_size(dtype);
  const Unlocked unlocked;
  return Storage::from_buffer({static_cast<const std::byte*>(view.buf) + offset, nbytes}, dtype, order);
}

Storage from_file(const std::filesystem::path& path, bool shared, std::optional<int64_t> nbytes) {
  if (nbytes < 0 && nbytes) throw Error("storage: nbytes is " + to_string(*nbytes) + ", expected 0 or more");
  return Storage::from_file(path, shared, nbytes.value_or(-1));
}

const Storage& share_memory(const Storage& storage, std::string_view strategy) {
  const bool by_name = strategy == "name" || strategy == "file_system";
  if (!by_name && strategy != "descriptor" && strategy != "file_descriptor") {
    throw Error("storage: strategy is \"" + std::string(strategy) + "\", expected descriptor or name");
  }
  storage.share_memory(by_name ? ShareBy::name : ShareBy::descriptor);
  return storage;
}

// Returns the Python object of `storage` itself if `result` is the same block, and otherwise wraps `result`.
nb::object copy_or_self(const Storage& storage, const Storage& result) {
  return result.identity() == storage.identity() ? nb::find(storage) : nb::cast(result);
}

nb::object move(const Storage& storage, Device device, bool non_blocking = false, uintptr_t stream = 0) {
  const Storage result = [&] {
    const Unlocked unlocked;
    return storage.to(device, {from_address(stream), non_blocking});
  }();
  return copy_or_self(storage, result);
}

Tensor view(const Storage& storage, nb::handle dtype_name, const std::optional<Shape>& shape,
            const std::optional<Shape>& strides, int64_t offset) {
  const DType dtype = dtype_from(dtype_name);
  const int64_t elements = storage.nbytes() / item_size(dtype);
  if (offset < 0 || offset > elements)
    throw Error("storage: offset is " + to_string(offset) + ", expected 0 to " + to_string(elements));
  const Shape sizes = shape.value_or(Shape{elements - offset});
  return {storage, sizes, dtype, strides ? *strides : Tensor::empty(sizes, dtype, kMeta).strides(), offset};
}

void bind_making(nb::class_<Storage>& type) {
  type.def(
          "__init__",
          [](Storage* self, int64_t nbytes, nb::handle device) {
            new (self) Storage(nbytes, device_from(device));
          },
          "nbytes"_a = 0, "device"_a = "cpu", "Uninitialised bytes on cpu, cuda or meta.")
      .def(
          "__init__",
          [](Storage* self, const nb::iterable& source, nb::handle device) {
            std::vector<int64_t> values;
            if (!nb::try_cast(nb::list(source), values))
              throw Error("storage: the values are not all integers");
            const Storage host(std::ssize(values));
            std::ranges::transform(values, host.data(), to_byte);
            new (self) Storage(host.to(device_from(device)));
          },
          "values"_a, "device"_a = "cpu")
      .def_static(
          "from_buffer", from_buffer, "buffer"_a, "byte_order"_a = nb::none(), "count"_a = -1, "offset"_a = 0,
          "dtype"_a = "uint8",
          "A copy of `count` elements from byte `offset`, turned from `byte_order` to this machine's.")
      .def_static("from_file", from_file, "path"_a, "shared"_a = false, "nbytes"_a = nb::none(), WithoutGil(),
                  "Maps a file. Writes stay in this process unless `shared`, which also creates or grows it.")
      .def_static("from_name", open_shared, "name"_a, "The storage that has this `shared_name`.")
      .def("clone", &Storage::clone, WithoutGil())
      .def("__copy__", &Storage::clone, WithoutGil())
      .def(
          "to",
          [](const Storage& self, nb::handle device, bool non_blocking, uintptr_t stream) {
            return move(self, device_from(device), non_blocking, stream);
          },
          "device"_a, "non_blocking"_a = false, "stream"_a = 0)
      .def("cpu", [](const Storage& self) { return move(self, kCpu); })
      .def("cuda",
           [](const Storage& self) {
             return move(self, self.device().type == DeviceType::cuda ? self.device() : kCuda);
           })
      .def("pin_memory", [](const Storage& self) { return copy_or_self(self, self.pin_memory()); })
      .def("view", view, "dtype"_a, "shape"_a = nb::none(), "strides"_a = nb::none(), "offset"_a = 0,
           "A Tensor over these bytes. Strides and the offset count elements.");
}

void bind_reading(nb::class_<Storage>& type) {
  type.def("nbytes", &Storage::nbytes)
      .def("size", &Storage::nbytes)
      .def("__len__", &Storage::nbytes)
      .def_prop_ro("device", [](const Storage& self) { return rondel::to_string(self.device()); })
      .def_prop_ro("filename",
                   [](const Storage& self) {
                     const std::filesystem::path path = self.filename();
                     return path.empty() ? nb::none() : nb::object(nb::str(nb::cast(path)));
                   })
      .def_prop_ro("shared_name",
                   [](const Storage& self) {
                     const std::string name = shared_name(self);
                     return name.empty() ? nb::none() : nb::cast(name);
                   })
      .def("data_ptr", [](const Storage& self) { return reinterpret_cast<uintptr_t>(self.data()); })
      .def("is_shared", &Storage::is_shared, WithoutGil())
      .def("is_pinned", &Storage::is_pinned)
      .def("is_read_only", &Storage::is_read_only)
      .def("resizable", &Storage::is_resizable)
      .def("__getitem__",
           [](const Storage& self, int64_t index) {
             return static_cast<int>(self.get(checked_index(self, index)));
           })
      .def("__getitem__", slice_of)
      .def("tolist",
           [](const Storage& self) {
             const Hold bytes = self.to(kCpu).hold();
             return nb::list(nb::bytes(bytes.get(), self.nbytes()));
           })
      .def("__iter__", [](nb::handle self) { return nb::iter(self.attr("tolist")()); })
      .def("__repr__", [](const Storage& self) { return rondel::to_string(self); })
      .def_prop_ro("_base", &Storage::base)
      .def_prop_ro("_offset", &Storage::offset)
      .def_prop_ro("_identity",
                   [](const Storage& self) { return reinterpret_cast<uintptr_t>(self.identity()); });
}

void bind_changing(nb::class_<Storage>& type) {
  type.def("__setitem__", [](const Storage& self, int64_t index,
                             int64_t value) { self.set(checked_index(self, index), to_byte(value)); })
      .def("__setitem__", [](const Storage& self, const nb::slice& slice,
                             int64_t value) { slice_of(self, slice).fill(to_byte(value)); })
      .def(
          "fill_", [](const Storage& self, int64_t value) { return self.fill(to_byte(value)), &self; },
          "value"_a, kSelf, WithoutGil())
      .def(
          "copy_",
          [](const Storage& self, const Storage& source, bool non_blocking, uintptr_t stream) {
            return self.copy_from(source, {from_address(stream), non_blocking}), &self;
          },
          "source"_a, "non_blocking"_a = false, "stream"_a = 0, kSelf, WithoutGil())
      .def(
          "resize_", [](const Storage& self, int64_t nbytes) { return self.resize(nbytes), &self; },
          "nbytes"_a, kSelf)
      .def(
          "byteswap",
          [](const Storage& self, nb::handle dtype) { return self.byteswap(dtype_from(dtype)), &self; },
          "dtype"_a, kSelf,
          "Reverses the bytes of each number in place. The halves of a complex element swap apart.")
      .def("share_memory_", share_memory, "strategy"_a = "descriptor", kSelf, WithoutGil(),
           "Moves the bytes to memory that other processes can map, by \"descriptor\" or by \"name\".")
      .def(
          "seal_", [](const Storage& self) { return self.seal(), &self; }, kSelf, WithoutGil(),
          "Shares the bytes read-only, for good.");
}

}  // namespace

void bind_storage(nb::module_& module) {
  nb::class_<Storage> type(module, "Storage", nb::type_slots(kSlots), nb::is_weak_referenceable(),
                           "Bytes on a device. Slices and tensors are views, and follow when it moves.");
  type.attr("__module__") = "rondel";
  bind_making(type);
  bind_reading(type);
  bind_changing(type);

  module.def("export_storage", [](const Storage& storage) {
    const StorageTicket ticket = export_storage(storage);
    return std::tuple(ticket.descriptor, nb::bytes(ticket.details.data(), ticket.details.size()));
  });
  module.def("import_storage", [](int descriptor, const nb::bytes& details) {
    return import_storage({descriptor, {details.c_str(), details.size()}});
  });
}

}  // namespace rondel::python
