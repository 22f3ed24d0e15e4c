// Reading and writing a Tensor's elements as Python numbers, in any dtype: what PyTorch's TypedStorage adds.
#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>

#include <cmath>

#include "bindings.h"
#include "rondel/cast.h"
#include "rondel/internal/dtype_info.h"

namespace rondel::python {
namespace {

using namespace nb::literals;
using Number = std::variant<int64_t, uint64_t, std::complex<double>, double>;

Tensor strided_view(const Tensor& tensor, Shape shape, Shape strides, int64_t offset) {
  const Tensor view(tensor.storage(), std::move(shape), tensor.dtype(), std::move(strides), offset);
  return tensor.quantization() ? view.with_quantization(*tensor.quantization()) : view;
}

int64_t length(const Tensor& tensor) {
  if (tensor.shape().empty()) throw nb::type_error("tensor: it has no axes");
  return tensor.shape().front();
}

Tensor row(const Tensor& tensor, int64_t index) {
  const int64_t size = length(tensor);
  if (index < -size || index >= size)
    fail_index("tensor: index " + std::to_string(index) + " is outside an axis of " + std::to_string(size));
  const Shape strides = tensor.strides();
  return strided_view(tensor, {tensor.shape().begin() + 1, tensor.shape().end()},
                      {strides.begin() + 1, strides.end()},
                      tensor.offset() + (index < 0 ? index + size : index) * strides[0]);
}

Tensor rows(const Tensor& tensor, const nb::slice& slice) {
  const auto [start, stop, step, count] = slice.compute(length(tensor));
  Shape shape = tensor.shape();
  Shape strides = tensor.strides();
  const int64_t offset = tensor.offset() + start * strides[0];
  shape[0] = static_cast<int64_t>(count);
  if (count > 1) strides[0] *= step;
  return strided_view(tensor, shape, strides, offset);
}

nb::object to_list(const Tensor& tensor) {
  const DTypeInfo& info = dtype_info(tensor.dtype());
  const Tensor host = tensor.to(kCpu);
  const DType wide = info.kind == DTypeKind::complex ? DType::complex128 : DType::float64;
  return to_numpy(info.numpy_kind != '\0' ? host : cast(host, wide)).attr("tolist")();
}

const Tensor* fill(const Tensor& tensor, Number number) {
  const int values = dtype_info(tensor.dtype()).values_per_item;
  const Tensor source = std::visit([](auto& value) { return Tensor::borrow(&value, {1}); }, number);
  const Tensor element = cast(strided_view(source, {values}, {0}, 0), tensor.dtype(), tensor.quantization());
  const DTypeKind kind = dtype_info(tensor.dtype()).kind;
  if (kind == DTypeKind::signed_integer || kind == DTypeKind::unsigned_integer) {
    const double wanted = *cast(source, DType::float64).data<double>();
    if (*cast(element, DType::float64).data<double>() != std::trunc(wanted)) {
      throw Error("tensor: " + std::string(to_string(tensor.dtype())) + " cannot hold " +
                  std::to_string(wanted));
    }
  }
  tensor.copy_from(strided_view(element, tensor.shape(), Shape(tensor.shape().size(), 0), 0));
  return &tensor;
}

}  // namespace

std::optional<Quantization> quantization_from(std::optional<double> scale, int64_t zero_point) {
  if (!scale && zero_point != 0)
    throw Error("zero_point is " + std::to_string(zero_point) + ", but there is no scale");
  return scale ? std::optional(Quantization{*scale, zero_point}) : std::nullopt;
}

void bind_elements(nb::module_& module, nb::class_<Tensor>& type) {
  type.def("__len__", length)
      .def("__getitem__",
           [](const Tensor& self, int64_t index) {
             const Tensor view = row(self, index);
             return view.shape().empty() ? to_list(view) : nb::cast(view);
           })
      .def("__getitem__", rows)
      .def("__setitem__",
           [](const Tensor& self, int64_t index, Number value) { fill(row(self, index), value); })
      .def("__setitem__",
           [](const Tensor& self, const nb::slice& slice, Number value) { fill(rows(self, slice), value); })
      .def("tolist", to_list)
      .def(
          "copy_",
          [](const Tensor& self, nb::handle values) {
            const auto source =
                nb::cast<Tensor>(nb::module_::import_("rondel._exchange").attr("as_tensor")(values));
            const Unlocked unlocked;
            return self.copy_from(source), &self;
          },
          "source"_a, nb::rv_policy::none)
      .def("fill_", fill, "value"_a, nb::rv_policy::none, WithoutGil());

  module.def(
      "cast",
      [](const Tensor& tensor, nb::handle name, std::optional<double> scale, int64_t zero_point,
         int threads) {
        const DType dtype = dtype_from(name);
        const Unlocked unlocked;
        return cast(tensor, dtype, quantization_from(scale, zero_point), {threads});
      },
      "tensor"_a, "dtype"_a, "scale"_a.none(), "zero_point"_a, "threads"_a);
}

}  // namespace rondel::python
