#include <algorithm>

#include "plan/map.h"
#include "plan/operations.h"

namespace rondel::plan {
namespace {

class CastStep : public Step {
 public:
  CastStep(const Value& y, const Value& x)
      : Step({y}, {x}), source_(x.dtype), target_(y.dtype), count_(x.numel()) {}

  void run(const Frame& frame) const override {
    cast_values(source_, at<std::byte>(frame, 1), count_, target_, at<std::byte>(frame, 0));
  }

 private:
  DType source_;
  DType target_;
  int64_t count_;
};

}  // namespace

void copy_into(const Value& destination, const Value& source) {
  destination.builder().emit<Map>(destination, expanded(source, destination.shape));
}

Value dense(const Value& x) {
  if (x.is_dense()) return x;
  Value copy = x.builder().allocate(x.dtype, x.shape);
  copy_into(copy, x);
  return copy;
}

Value reshaped(const Value& x, const Shape& shape) {
  const std::optional<Value> view = view_as(x, shape);
  return view ? *view : *view_as(dense(x), shape);
}

Value concatenated(const Values& parts, int64_t axis) {
  const Value& largest = *std::ranges::max_element(
      parts, {}, [](const Value& x) { return std::pair(x.buffer->varies && x.numel() > 0, x.numel()); });
  Shape shape = largest.shape;
  shape[axis] = 0;
  for (const Value& part : parts) shape[axis] += part.shape[axis];
  if (shape == largest.shape) return largest;
  // In the order of the largest part, unless that says nothing about where the axis belongs.
  const bool follows =
      largest.shape[axis] > 1 && !largest.is_dense() && std::ranges::count(largest.strides, 0) == 0;
  Value result = largest.builder().allocate(largest.dtype, shape, follows ? memory_order(largest) : Axes());
  int64_t begin = 0;
  for (const Value& part : parts) {
    copy_into(sliced(result, axis, begin, part.shape[axis]), part);
    begin += part.shape[axis];
  }
  return result;
}

Value cast_to(const Value& x, DType dtype) {
  if (x.dtype == dtype) return x;
  const Axes order = memory_order(x);
  const Value source = dense(permuted(x, order));
  const Value result = x.builder().allocate(dtype, source.shape);
  x.builder().emit<CastStep>(result, source);
  return permuted(result, inverse_of(order));
}

Value filled(Builder& builder, double number, const Spec& spec) {
  builder.checked_nbytes(spec.dtype, spec.shape);
  return expanded(builder.scalar(number, spec.dtype), spec.shape);
}

Value counting(Builder& builder, int64_t count) {
  builder.checked_nbytes(DType::int64, {count});
  return builder.vector(first_axes(count));
}

}  // namespace rondel::plan
