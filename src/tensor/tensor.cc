#include "rondel/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "rondel/internal/dtype_info.h"

namespace rondel {
namespace {

int64_t count_bytes(const Shape& shape, DType dtype) {
  if (shape.size() > kMaxRank) fail("tensor: the shape has ", shape.size(), " axes, the limit is ", kMaxRank);
  int64_t nbytes = item_size(dtype);
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("tensor: shape ", bracketed(shape), " has a negative size");
    // Sizes of zero are skipped, so that the check also rules out overflow in any product of the other sizes.
    if (size > 0) nbytes = checked_multiply(nbytes, size);
    empty = empty || size == 0;
  }
  return empty ? 0 : nbytes;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

// Copies between two layouts of one shape.
struct StridedCopy {
  const Shape& shape;
  Shape from_strides;
  Shape to_strides;
  int64_t item;

  template <int Item>
  void run_last_axis(const std::byte* from, std::byte* to) const {
    const int64_t from_step = from_strides.back() * Item;
    const int64_t to_step = to_strides.back() * Item;
    const int64_t count = shape.back();
    if (from_step == Item && to_step == Item) return static_cast<void>(std::memcpy(to, from, count * Item));
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, Item);
  }

  // The shape has at least one axis, or both layouts would be contiguous.
  void run(const std::byte* from, std::byte* to, size_t axis = 0) const {
    if (axis + 1 < shape.size()) {
      for (int64_t i = 0; i < shape[axis]; ++i)
        run(from + i * from_strides[axis] * item, to + i * to_strides[axis] * item, axis + 1);
      return;
    }
    if (item == 1) run_last_axis<1>(from, to);
    if (item == 2) run_last_axis<2>(from, to);
    if (item == 4) run_last_axis<4>(from, to);
    if (item == 8) run_last_axis<8>(from, to);
    if (item == 16) run_last_axis<16>(from, to);
  }
};

}  // namespace

Tensor::Tensor(Storage storage, Shape shape, DType dtype)
    : storage_(std::move(storage)), shape_(std::move(shape)), dtype_(dtype), defined_(true) {
  end_ = count_bytes(shape_, dtype);
  numel_ = end_ / item_size(dtype);
  check_fits();
}

Tensor::Tensor(Storage storage, Shape shape, DType dtype, Shape strides, int64_t offset)
    : storage_(std::move(storage)), shape_(std::move(shape)), dtype_(dtype), defined_(true) {
  const int64_t item = item_size(dtype);
  numel_ = count_bytes(shape_, dtype) / item;
  if (strides.size() != shape_.size()) {
    fail("tensor: strides ", bracketed(strides), " do not match shape ", bracketed(shape_));
  }
  if (numel_ > 0) {
    const Shape row_major = row_major_strides(shape_);
    bool is_row_major = true;
    offset_ = offset;
    begin_ = checked_multiply(offset, item);
    end_ = checked_add(begin_, item);
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      const int64_t reach = checked_multiply(strides[axis], (shape_[axis] - 1) * item);
      int64_t& bound = reach < 0 ? begin_ : end_;
      bound = checked_add(bound, reach);
      is_row_major = is_row_major && (shape_[axis] == 1 || strides[axis] == row_major[axis]);
    }
    if (begin_ < 0) {
      fail("tensor: strides ", bracketed(strides), " from offset ", offset, " reach before the storage");
    }
    if (!is_row_major) strides_ = std::move(strides);
  }
  check_fits();
}

void Tensor::check_fits() const {
  const int word = dtype_info(dtype_).word_size();
  if (end_ > storage_.nbytes()) {
    fail("tensor: ", to_string(dtype_), " of shape ", bracketed(shape_), " needs ", end_,
         " bytes, the storage has ", storage_.nbytes());
  }
  if ((reinterpret_cast<uintptr_t>(storage_.data()) & (word - 1U)) != 0) {
    fail("tensor: ", to_string(dtype_), " needs an address that is a multiple of ", word);
  }
}

Tensor Tensor::empty(Shape shape, DType dtype, Device device) {
  Storage storage(count_bytes(shape, dtype), device);
  return {std::move(storage), std::move(shape), dtype};
}

Tensor Tensor::zeros(Shape shape, DType dtype, Device device) {
  Tensor tensor = empty(std::move(shape), dtype, device);
  tensor.storage_.fill(std::byte{0});
  return tensor;
}

Tensor Tensor::recycled(Shape shape, DType dtype, Device device) {
  if (device != kCpu) return empty(std::move(shape), dtype, device);
  Storage storage = Storage::recycled(count_bytes(shape, dtype));
  return {std::move(storage), std::move(shape), dtype};
}

Tensor Tensor::borrow(void* data, Shape shape, DType dtype, Device device) {
  Storage storage = Storage::borrow(data, count_bytes(shape, dtype), device);
  return {std::move(storage), std::move(shape), dtype};
}

Storage Tensor::extent() const {
  check_fits();
  return storage_.slice(begin_, end_);
}

void Tensor::copy_from(const Tensor& source, const CopyOptions& options) const {
  if (source.defined_ != defined_ || source.shape_ != shape_ || source.dtype_ != dtype_) {
    fail("tensor: the source of a copy is ", to_string(source.dtype_), " of shape ", bracketed(source.shape_),
         ", expected ", to_string(dtype_), " of shape ", bracketed(shape_));
  }
  if (source.quantization_ != quantization_)
    fail("tensor: the source of a copy has another scale or zero point");
  if (numel_ == 0 || device() == kMeta) return;
  const Storage target = extent();
  if (is_contiguous() && source.is_contiguous()) return target.copy_from(source.extent(), options);

  // Strided values are arranged on the host.
  if (target.is_read_only()) fail("tensor: it is read-only; write to a clone");
  Storage from = source.extent().to(kCpu, {options.stream});
  const Storage to = target.to(kCpu, {options.stream});
  if (from.data() < to.data() + to.nbytes() && to.data() < from.data() + from.nbytes()) from = from.clone();
  const int64_t item = item_size(dtype_);
  const StridedCopy copy{shape_, source.strides(), strides(), item};
  copy.run(from.hold().get() + (source.offset_ * item - source.begin_),
           to.hold().get() + (offset_ * item - begin_));
  target.copy_from(to, {options.stream});
}

Tensor Tensor::copy_on(Device device, const CopyOptions& options) const {
  if (!defined_) return {};
  Tensor copy = empty(shape_, dtype_, device);
  copy.quantization_ = quantization_;
  copy.copy_from(*this, options);
  return copy;
}

Tensor Tensor::clone() const { return copy_on(device(), {}); }

Tensor Tensor::to(Device device, const CopyOptions& options) const {
  return device == this->device() ? *this : copy_on(device, options);
}

Tensor Tensor::view(DType dtype) const {
  if (item_size(dtype) != item_size(dtype_)) {
    fail("tensor: ", to_string(dtype_), " cannot be viewed as ", to_string(dtype),
         ", whose elements have another size");
  }
  return defined_ ? Tensor(storage_, shape_, dtype, strides(), offset_) : Tensor();
}

Tensor Tensor::with_quantization(Quantization quantization) const {
  const DTypeInfo& info = dtype_info(dtype_);
  if (!info.is_quantized()) fail("tensor: ", info.name, " is not quantised, and takes no scale");
  const auto scale = static_cast<float>(quantization.scale);
  if (!std::isnormal(scale) || scale < 0)
    fail("tensor: scale is ", quantization.scale, ", expected a positive float32");
  if (quantization.zero_point < info.least_code() || quantization.zero_point > info.most_code()) {
    fail("tensor: zero_point is ", quantization.zero_point, ", expected ", info.least_code(), " to ",
         info.most_code());
  }
  Tensor result = *this;
  result.quantization_ = quantization;
  return result;
}

Shape Tensor::strides() const { return is_contiguous() ? row_major_strides(shape_) : strides_; }

std::byte* Tensor::raw_data() const {
  if (!defined_) return nullptr;
  if (device() == kMeta) fail("tensor: it is on meta, which has no data");
  if (end_ > storage_.nbytes()) check_fits();  // the storage has been resized
  return storage_.data() + (offset_ == 0 ? 0 : offset_ * item_size(dtype_));
}

void Tensor::check_dtype(DType wanted) const {
  if (defined_ && wanted != dtype_)
    fail("tensor: dtype is ", to_string(dtype_), ", read as ", to_string(wanted));
}

void Tensor::check_is_span() const {
  if (device() != kCpu) fail("tensor: it is on ", to_string(device()), ", expected cpu to read its values");
  if (!is_contiguous()) fail("tensor: strides are ", bracketed(strides_), ", expected contiguous values");
}

}  // namespace rondel
