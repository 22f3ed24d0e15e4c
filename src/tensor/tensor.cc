#include "rondel/tensor.h"

#include <algorithm>

#include "base/fail.h"

namespace rondel {
namespace {

int64_t count_bytes(const Shape& shape, DType dtype) {
  int64_t nbytes = item_size(dtype);
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("tensor: shape ", bracketed(shape), " has a negative size");
    // A zero is left out, so that no product of some of the sizes can overflow either.
    if (size > 0) nbytes = checked_multiply(nbytes, size);
    empty = empty || size == 0;
  }
  return empty ? 0 : nbytes;
}

}  // namespace

Tensor::Tensor(Storage storage, Shape shape, DType dtype)
    : storage_(std::move(storage)), shape_(std::move(shape)), dtype_(dtype), defined_(true) {
  const int64_t nbytes = count_bytes(shape_, dtype);
  if (nbytes > storage_.nbytes()) {
    fail("tensor: ", to_string(dtype), " of shape ", bracketed(shape_), " needs ", nbytes,
         " bytes, the storage has ", storage_.nbytes());
  }
  if (reinterpret_cast<uintptr_t>(storage_.data()) % item_size(dtype) != 0) {
    fail("tensor: ", to_string(dtype), " needs an address that is a multiple of ", item_size(dtype));
  }
  numel_ = nbytes / item_size(dtype);
}

Tensor Tensor::empty(Shape shape, DType dtype) {
  Storage storage(count_bytes(shape, dtype));
  return {std::move(storage), std::move(shape), dtype};
}

Tensor Tensor::zeros(Shape shape, DType dtype) {
  Tensor tensor = empty(std::move(shape), dtype);
  std::fill_n(tensor.storage_.data(), tensor.nbytes(), std::byte{0});
  return tensor;
}

Tensor Tensor::borrow(void* data, Shape shape, DType dtype) {
  Storage storage = Storage::borrow(data, count_bytes(shape, dtype));
  return {std::move(storage), std::move(shape), dtype};
}

Tensor Tensor::clone() const {
  if (!defined_) return {};
  Tensor copy = empty(shape_, dtype_);
  std::copy_n(storage_.data(), nbytes(), copy.storage_.data());
  return copy;
}

void* Tensor::typed_data(DType wanted) const {
  if (defined_ && wanted != dtype_)
    fail("tensor: dtype is ", to_string(dtype_), ", read as ", to_string(wanted));
  return storage_.data();
}

}  // namespace rondel
