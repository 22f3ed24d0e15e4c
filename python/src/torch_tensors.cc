#include "torch_tensors.h"

namespace rondel::python {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

bool is_true(const nb::object& value) { return value.ptr() == Py_True; }

nb::object tuple_of(const SmallShape& shape) {
  const auto [first, second, third] = shape.sizes;
  if (shape.rank == 1) return nb::make_tuple(first);
  return shape.rank == 2 ? nb::make_tuple(first, second) : nb::make_tuple(first, second, third);
}

}  // namespace

Torch::Torch(nb::handle torch)
    : tensor_type_(torch.attr("Tensor")),
      parameter_type_(torch.attr("nn").attr("Parameter")),
      float32_(torch.attr("float32")),
      get_num_threads_(torch.attr("get_num_threads")),
      empty_like_(torch.attr("empty_like")),
      is_contiguous_(tensor_type_.attr("is_contiguous")),
      is_neg_(tensor_type_.attr("is_neg")),
      data_ptr_(tensor_type_.attr("data_ptr")),
      new_empty_(tensor_type_.attr("new_empty")),
      dtype_(interned("dtype")),
      is_cpu_(interned("is_cpu")),
      shape_(interned("shape")),
      requires_grad_(interned("requires_grad")) {}

std::optional<TorchTensor> Torch::read(nb::handle tensor) const try {
  if (!tensor.type().is(tensor_type_) && !tensor.type().is(parameter_type_)) return {};
  if (!nb::getattr(tensor, dtype_).is(float32_) || !is_true(nb::getattr(tensor, is_cpu_))) return {};
  const auto sizes = nb::borrow<nb::tuple>(nb::getattr(tensor, shape_));
  SmallShape shape;
  shape.rank = sizes.size();
  if (shape.rank > SmallShape::kMaxRank || is_true(is_neg_(tensor))) return {};
  for (size_t axis = 0; axis < shape.rank; ++axis) shape.sizes[axis] = nb::cast<int64_t>(sizes[axis]);
  TorchTensor found =
      made(is_true(is_contiguous_(tensor)) ? nb::borrow(tensor) : tensor.attr("contiguous")(), shape);
  if (found.data == nullptr || reinterpret_cast<uintptr_t>(found.data) % alignof(float) != 0) return {};
  return found;
} catch (const nb::python_error& error) {
  // Sparse, nested and batched tensors refuse to give their shape or their address.
  if (!error.matches(PyExc_RuntimeError)) throw;
  return {};
}

std::optional<TorchTensor> Torch::read(nb::handle tensor, const SmallShape& shape) const {
  if (tensor.is_none()) return TorchTensor{};
  std::optional<TorchTensor> found = read(tensor);
  if (found && found->shape != shape) found.reset();
  return found;
}

TorchTensor Torch::made(nb::object tensor, const SmallShape& shape) const {
  auto* const data = from_address<float>(nb::cast<uintptr_t>(data_ptr_(tensor)));
  return {std::move(tensor), data, shape};
}

TorchTensor Torch::empty(const TorchTensor& like, const SmallShape& shape) const {
  return made(like.shape == shape ? empty_like_(like.object) : new_empty_(like.object, tuple_of(shape)),
              shape);
}

TorchTensor Torch::empty(const TorchTensor& like, const SmallShape& shape, const SmallShape& strides) const {
  return made(like.object.attr("new_empty_strided")(tuple_of(shape), tuple_of(strides)), shape);
}

bool Torch::requires_grad(nb::handle tensor) const {
  return !tensor.is_none() && is_true(nb::getattr(tensor, requires_grad_));
}

int Torch::threads() const { return nb::cast<int>(get_num_threads_()); }

}  // namespace rondel::python
