// rondel.Tensor, and its exchange with other libraries through DLPack.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "rondel/error.h"
#include "rondel/internal/dtype_info.h"

namespace rondel::python {
namespace {

using namespace nb::literals;
using Hold = std::shared_ptr<std::byte>;

nb::dlpack::dtype dlpack_dtype(const DTypeInfo& info) {
  return {static_cast<uint8_t>(info.dlpack_code),
          static_cast<uint8_t>(8 * info.item_size / info.values_per_item),
          static_cast<uint16_t>(info.values_per_item)};
}

std::tuple<int, int> dlpack_device(const Tensor& tensor) {
  const Device device = tensor.device();
  if (device == kMeta) throw Error("tensor: it is on meta, which has no data");
  return {device == kCpu ? nb::device::cpu::value : nb::device::cuda::value, device.index};
}

template <class Framework>
nb::object export_as(const Tensor& tensor) {
  const nb::capsule owner(new Hold(tensor.storage().hold()),
                          [](void* hold) noexcept { delete static_cast<Hold*>(hold); });
  if (dtype_info(tensor.dtype()).dlpack_code < 0) {
    throw Error("tensor: DLPack has no " + std::string(to_string(tensor.dtype())) +
                "; cast it, or view it as integers");
  }
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const Shape strides = tensor.strides();
  const auto make = [&]<class... Flags>(Flags...) -> nb::object {
    const auto [device, index] = dlpack_device(tensor);
    return nb::ndarray<Framework, Flags...>(tensor.raw_data(), shape.size(), shape.data(), owner,
                                            strides.data(), dlpack_dtype(dtype_info(tensor.dtype())), device,
                                            index)
        .cast();
  };
  return tensor.storage().is_read_only() ? make(nb::ro()) : make();
}

nb::object to_dlpack(const Tensor& tensor, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                     std::optional<bool> copy) {
  // PyTorch would abort on a negative stride.
  if (const Shape strides = tensor.strides();
      copy != true && std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; })) {
    set_buffer_error("tensor: it has a negative stride, which not every library takes; export contiguous()");
    throw nb::python_error();
  }
  const bool has_flags = !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1;
  if (tensor.storage().is_read_only() && copy != true && !has_flags) {
    set_buffer_error("tensor: it is read-only, which DLPack before 1.0 cannot say; export clone()");
    throw nb::python_error();
  }
  // The consumer's stream is not ordered after the default one, where Rondel's Python front queues its work.
  if (tensor.device().type == DeviceType::cuda && !stream.equal(nb::int_(-1)))
    cuda_synchronize(tensor.device());
  return export_as<nb::array_api>(copy == true ? tensor.clone() : tensor)
      .attr("__dlpack__")("max_version"_a = max_version, "dl_device"_a = dl_device);
}

template <class... Flags>
Tensor import_array(const nb::ndarray<Flags...>& array) {
  const auto infos = dtype_infos();
  const auto info = std::ranges::find(infos, array.dtype(), dlpack_dtype);
  if (info == infos.end()) {
    throw Error("tensor: no dtype has DLPack's code " + std::to_string(array.dtype().code) + " and " +
                std::to_string(array.dtype().bits) + " bits");
  }
  const bool on_host =
      array.device_type() == nb::device::cpu::value || array.device_type() == nb::device::cuda_host::value;
  if (!on_host && array.device_type() != nb::device::cuda::value) {
    throw Error("tensor: DLPack's device type is " + std::to_string(array.device_type()) +
                ", expected cpu or cuda");
  }
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const Shape strides(array.stride_ptr(), array.stride_ptr() + array.ndim());
  // The elements of the block that lie before the array's first element, and from that element on.
  int64_t before = 0;
  int64_t after = array.size() == 0 ? 0 : 1;
  for (size_t axis = 0; axis < shape.size() && array.size() > 0; ++axis) {
    (strides[axis] < 0 ? before : after) += std::abs(strides[axis]) * (shape[axis] - 1);
  }
  auto* const first = static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(array.data())));
  const Storage storage =
      Storage::adopt({std::make_shared<nb::ndarray<Flags...>>(array), first - before * info->item_size},
                     (before + after) * info->item_size,
                     on_host ? kCpu : Device{DeviceType::cuda, array.device_id()}, sizeof...(Flags) > 0);
  return {storage, shape, info->dtype, strides, before};
}

nb::tuple to_tuple(const Shape& sizes) { return nb::tuple(nb::cast(sizes)); }

template <class Make>
auto maker(Make make) {
  return [make](const std::variant<int64_t, Shape>& shape, nb::handle dtype, nb::handle device) {
    return make(std::visit([](const auto& sizes) { return Shape{sizes}; }, shape), dtype_from(dtype),
                device_from(device));
  };
}

std::string describe(const Tensor& tensor) {
  return "Tensor(" + std::string(to_string(tensor.dtype())) + ", shape " +
         nb::repr(to_tuple(tensor.shape())).c_str() + ", on " + to_string(tensor.device()) + ")";
}

}  // namespace

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.device().type == DeviceType::cuda)
    throw Error("tensor: it is on a GPU; copy it with to(\"cpu\")");
  if (dtype_info(tensor.dtype()).numpy_kind == '\0') {
    throw Error("tensor: NumPy has no " + std::string(to_string(tensor.dtype())) +
                "; cast it, or view it as integers");
  }
  return export_as<nb::numpy>(tensor);
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> type(module, "Tensor",
                          "A dtype, a shape and strides over a Storage. It does no arithmetic.");
  type.attr("__module__") = "rondel";
  type.def_static("empty", maker(Tensor::empty), "shape"_a, "dtype"_a = "float32", "device"_a = "cpu")
      .def_static("zeros", maker(Tensor::zeros), "shape"_a, "dtype"_a = "float32", "device"_a = "cpu")
      .def_prop_ro("storage", &Tensor::storage, nb::rv_policy::copy)
      .def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.dtype()); })
      .def_prop_ro("device", [](const Tensor& self) { return to_string(self.device()); })
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro(
          "strides", [](const Tensor& self) { return to_tuple(self.strides()); }, "In elements.")
      .def_prop_ro("offset", &Tensor::offset, "In elements.")
      .def_prop_ro("nbytes", &Tensor::nbytes)
      .def_prop_ro("scale",
                   [](const Tensor& self) {
                     return self.quantization() ? nb::cast(self.quantization()->scale) : nb::none();
                   })
      .def_prop_ro("zero_point",
                   [](const Tensor& self) { return self.quantization().value_or(Quantization{}).zero_point; })
      .def(
          "view",
          [](const Tensor& self, nb::handle dtype, std::optional<double> scale, int64_t zero_point) {
            const Tensor view = self.view(dtype_from(dtype));
            const auto quantization = quantization_from(scale, zero_point);
            return quantization ? view.with_quantization(*quantization) : view;
          },
          "dtype"_a, "scale"_a = nb::none(), "zero_point"_a = 0,
          "The same bytes as another dtype whose elements are as large.")
      .def("numel", &Tensor::numel)
      .def("is_contiguous", &Tensor::is_contiguous)
      .def("contiguous", &Tensor::contiguous, WithoutGil())
      .def("clone", &Tensor::clone, WithoutGil())
      .def(
          "to",
          [](const Tensor& self, nb::handle name, bool non_blocking, uintptr_t stream) {
            const Device device = device_from(name);
            const Unlocked unlocked;
            return self.to(device, {from_address(stream), non_blocking});
          },
          "device"_a, "non_blocking"_a = false, "stream"_a = 0)
      .def("numpy", to_numpy, "An array over the same memory.")
      .def(
          "__array__",
          [](const Tensor& self, nb::handle dtype, nb::handle copy) {
            return to_numpy(self).attr("__array__")(dtype, "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__repr__", describe);

  bind_elements(module, type);

  nb::list names;
  for (const DTypeInfo& info : dtype_infos()) names.append(info.name);
  module.attr("dtypes") = nb::tuple(names);
  module.def("import_array", import_array<>, "array"_a.noconvert());
  module.def("import_array", import_array<nb::ro>, "array"_a.noconvert());
  module.def("recycled_tensor", maker(Tensor::recycled));
}

}  // namespace rondel::python
