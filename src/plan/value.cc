#include "plan/value.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"

namespace rondel::plan {

int64_t Value::numel() const { return product_of(shape); }

bool Value::is_dense() const {
  int64_t expected = 1;
  for (int64_t axis = rank() - 1; axis >= 0; expected *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != expected) return numel() == 0;
  }
  return true;
}

bool Value::covers_buffer() const {
  return offset == 0 && numel() == buffer->size &&
         (is_dense() || permuted(*this, memory_order(*this)).is_dense());
}

int64_t product_of(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, checked_multiply);
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis)
    strides[axis - 1] = checked_multiply(strides[axis], shape[axis]);
  return strides;
}

Axes first_axes(int64_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Axes memory_order(const Value& x) {
  Axes order = first_axes(x.rank());
  std::ranges::sort(order, {}, [&](int64_t axis) { return std::pair(-std::abs(x.strides[axis]), axis); });
  return order;
}

Value permuted(const Value& x, const Axes& order) {
  return {x.buffer, x.dtype, picked(x.shape, order), picked(x.strides, order), x.offset};
}

Value moved_axis(const Value& x, int64_t from, int64_t to) {
  Axes order = first_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permuted(x, order);
}

Value sliced(Value x, int64_t axis, int64_t begin, int64_t count, int64_t step) {
  if (count > 0) x.offset += begin * x.strides[axis];
  if (count > 1) x.strides[axis] *= step;
  x.shape[axis] = count;
  return x;
}

Value reversed(const Value& x, int64_t axis) { return sliced(x, axis, x.shape[axis] - 1, x.shape[axis], -1); }

Value selected(const Value& x, int64_t axis, int64_t index) {
  Value result = sliced(x, axis, index, 1);
  result.shape.erase(result.shape.begin() + axis);
  result.strides.erase(result.strides.begin() + axis);
  return result;
}

Value unsqueezed(Value x, int64_t axis) {
  x.strides.insert(x.strides.begin() + axis, axis < x.rank() ? x.strides[axis] * x.shape[axis] : 1);
  x.shape.insert(x.shape.begin() + axis, 1);
  return x;
}

Value expanded(Value x, const Shape& shape) {
  if (x.shape == shape) return x;
  const int64_t added = std::ssize(shape) - x.rank();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] != shape[added + axis]) x.strides[axis] = 0;
  }
  x.strides.insert(x.strides.begin(), added, 0);
  x.shape = shape;
  return x;
}

Value along(Value vector, int64_t axis, int64_t rank) {
  while (vector.rank() < rank) vector = unsqueezed(vector, vector.rank() <= axis ? 0 : vector.rank());
  return vector;
}

std::optional<Value> view_as(const Value& x, const Shape& shape) {
  Value result{x.buffer, x.dtype, shape, row_major_strides(shape), x.offset};
  if (x.is_dense()) return result;
  // From the innermost axis: what is left of a run of x's elements that lie one stride apart.
  int64_t left = 1;
  int64_t stride = 1;
  int64_t next = x.rank() - 1;
  for (int64_t axis = result.rank() - 1; axis >= 0; --axis) {
    for (; left % shape[axis] != 0; left *= x.shape[next--]) {
      if (left == 1) stride = x.strides[next];
      if (x.shape[next] > 1 && x.strides[next] != left * stride) return {};
    }
    result.strides[axis] = stride;
    left /= shape[axis];
    stride *= shape[axis];
  }
  return result;
}

}  // namespace rondel::plan
