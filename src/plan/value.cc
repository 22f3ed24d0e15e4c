#include "plan/value.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"

namespace rondel::plan {

Size Value::numel_of(int64_t begin, int64_t end) const {
  return std::accumulate(shape.begin() + begin, shape.begin() + end, Size(1), std::multiplies());
}

bool Value::is_open() const {
  // The stride along an axis of size 1 is never used.
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (!shape[axis].is_number() || (!strides[axis].is_number() && shape[axis] > 1)) return true;
  }
  return !offset.is_number();
}

bool Value::is_dense() const {
  Size expected = 1;
  for (int64_t axis = rank() - 1; axis >= 0; expected *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != expected) return numel() == 0;
  }
  return true;
}

bool Value::covers_buffer() const {
  return are_kept_equal(offset, 0) && are_kept_equal(numel(), buffer->size) &&
         (is_dense() || permuted(*this, memory_order(*this)).is_dense());
}

Sizes row_major_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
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
  // An insertion sort, which is stable, and compares only neighbours if the axes are already in order.
  for (size_t i = 1; i < order.size(); ++i) {
    for (size_t j = i; j > 0 && abs(x.strides[order[j - 1]]) < abs(x.strides[order[j]]); --j)
      std::swap(order[j - 1], order[j]);
  }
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

Value sliced(Value x, int64_t axis, Size begin, Size count, int64_t step) {
  if (count > 0) x.offset += begin * x.strides[axis];
  if (count > 1) x.strides[axis] *= step;
  x.shape[axis] = settled(count);
  return x;
}

Value reversed(const Value& x, int64_t axis) { return sliced(x, axis, x.shape[axis] - 1, x.shape[axis], -1); }

Value selected(const Value& x, int64_t axis, Size index) {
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

Value without_unit_axes(const Value& x) {
  Axes axes = first_axes(x.rank());
  std::erase_if(axes, [&](int64_t axis) { return x.shape[axis] == 1; });
  return permuted(x, axes);
}

Value expanded(Value x, const Sizes& shape) {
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

bool lie_alike(const Value& a, const Value& b) {
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && !are_kept_equal(a.strides[axis], b.strides[axis])) return false;
  }
  return true;
}

std::optional<Value> view_as(const Value& x, const Sizes& shape) {
  Value result{x.buffer, x.dtype, shape, row_major_strides(shape), x.offset};
  if (x.is_dense()) return result;
  // Works from the innermost axis. `left` is how many elements remain in the current run of x's elements that
  // lie `stride` apart.
  Size left = 1;
  Size stride = 1;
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
