#include <algorithm>

#include "backend/precision.h"
#include "base/fail.h"

#include "plan/matmul_step.h"
#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

Axes joined(Axes first, const Axes& second, const Axes& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

// x with each of the three lists of axes merged into one axis.
Value as_three_axes(const Value& x, const Axes& first, const Axes& second, const Axes& third) {
  const auto size = [&](const Axes& axes) { return product_of(picked(x.shape, axes)); };
  return reshaped(permuted(x, joined(first, second, third)), {size(first), size(second), size(third)});
}

Value packed_matrices(const Value& right, Precision precision) {
  Builder& builder = right.builder();
  const GraphKernels& kernels = *builder.backend().graph;
  const Shape shape = fixed(right.shape);
  const int64_t size = checked_multiply(shape[0], kernels.packed_size(shape[1], shape[2], precision));
  return builder.packed(std::string(to_string(precision)), {right}, size, [&](float* packed) {
    const bool transposed = !right.is_dense();
    const Tensor values = builder.known(transposed ? permuted(right, {0, 2, 1}) : right);
    check_range(precision, values.values<const float>(), "its weight");
    pack_matrices(kernels, shape, values.data(), transposed, packed, precision);
  });
}

// A batch of GEMMs on dense operands of 64-bit numbers, each of three axes.
class WideMatMulStep : public Step {
 public:
  WideMatMulStep(const Value& out, const Value& left, const Value& right)
      : Step({out}, {left, right}),
        groups_(out.shape[0]),
        rows_(out.shape[1]),
        depth_(left.shape[2]),
        columns_(out.shape[2]),
        multiply_(number_kernels(kernels_, out.dtype).multiply) {
    estimate.cost.flops = out.shape[1] * right.numel() * 2;
    share_out(estimate.cost.flops, out.shape[1] / 4);
  }

  void run(const Frame& frame) const override {
    constexpr int64_t block = 64;
    const Interval mine = frame.workers.share(frame[rows_], 4);
    const int64_t depth = frame[depth_];
    const int64_t columns = frame[columns_];
    PollTimer poll;
    for (int64_t g = 0; g < frame[groups_]; ++g) {
      for (int64_t first = mine.begin; first < mine.end; first += block) {
        const int64_t row = g * frame[rows_] + first;
        const int64_t count = std::min(block, mine.end - first);
        multiply_({at<int64_t>(frame, 1) + row * depth, at<int64_t>(frame, 2) + g * depth * columns,
                   at<int64_t>(frame, 0) + row * columns, count, depth, columns});
        if (poll.is_due(count * depth * columns) && poll_cancellation()) return;
      }
    }
  }

 private:
  BoundSize groups_;
  BoundSize rows_;
  BoundSize depth_;
  BoundSize columns_;
  MultiplyWide multiply_;
};

// Undoes the broadcast of constant weights along open axes that `other` has too, so that they can be packed.
Value without_open_broadcast(Value weights, const Value& other, int64_t axes) {
  for (int64_t axis = 0; !weights.buffer->varies && axis < axes; ++axis) {
    if (!weights.shape[axis].is_number() && weights.strides[axis] == 0 && other.shape[axis] > 1)
      weights.shape[axis] = 1;
  }
  return weights;
}

}  // namespace

void pack_matrices(const GraphKernels& kernels, const Shape& shape, const float* values, bool transposed,
                   float* packed, Precision precision) {
  const int64_t depth = shape[1];
  const int64_t columns = shape[2];
  for (int64_t g = 0; g < shape[0]; ++g) {
    kernels.pack({depth,
                  columns,
                  {values + g * depth * columns, transposed ? depth : columns},
                  transposed,
                  nullptr,
                  precision},
                 packed + g * kernels.packed_size(depth, columns, precision));
  }
}

Value contraction(Value a, Value b, int64_t summed, const Value& bias) {
  if (a.dtype != b.dtype)
    fail("the inputs are ", to_string(a.dtype), " and ", to_string(b.dtype), ", expected one dtype");
  const int64_t rank = a.rank() - summed;
  b = without_open_broadcast(b, a, rank);
  a = without_open_broadcast(a, b, rank);
  if (a.is_constant() && !b.is_constant() && !bias) std::swap(a, b);
  Axes terms = first_axes(a.rank());
  terms.erase(terms.begin(), terms.begin() + rank);
  Sizes shape(rank);
  for (int64_t axis = 0; axis < rank; ++axis)
    shape[axis] = a.shape[axis] == 1 ? b.shape[axis] : a.shape[axis];
  if (a.numel() == 0 || b.numel() == 0) return expanded(bias ? bias : like(a, 0), shape);

  Axes groups;
  Axes rows;
  Axes columns;
  for (const int64_t axis : memory_order(a)) {
    if (axis < rank && b.shape[axis] == 1) rows.push_back(axis);
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (b.shape[axis] > 1) (a.shape[axis] > 1 ? groups : columns).push_back(axis);
  }
  Value left = as_three_axes(a, groups, rows, terms);
  Value right = as_three_axes(b, groups, terms, columns);
  if (a.dtype != DType::float32) {
    const DType dtype = is_floating(a.dtype) ? DType::float64 : working_type(a.dtype);
    const Value sums = a.builder().allocate(dtype, shape, joined(groups, rows, columns));
    a.builder().emit<WideMatMulStep>(
        *view_as({sums.buffer, dtype, {sums.numel()}, {1}}, {left.shape[0], left.shape[1], right.shape[2]}),
        dense(cast_to(left, dtype)), dense(cast_to(right, dtype)));
    return bias ? cast_to(sums, a.dtype) + bias : cast_to(sums, a.dtype);
  }
  if (left.shape[2] > 1 && left.strides[2] != 1) left = dense(left);
  if (!b.is_constant() && right.strides[1] != 1 && right.strides[2] != 1) right = dense(right);

  const auto first_long = std::ranges::find_if(shape, [](Size size) { return size > 1; }) - shape.begin();
  const bool groups_first = std::ranges::count(groups, first_long) > 0;
  Builder& builder = a.builder();
  Value result = builder.allocate(
      DType::float32, shape, groups_first ? joined(groups, rows, columns) : joined(rows, groups, columns));

  const Sizes sizes{left.shape[0], left.shape[1], right.shape[2]};
  const Sizes strides = groups_first ? row_major_strides(sizes) : Sizes{sizes[2], sizes[0] * sizes[2], 1};
  const Precision precision =
      b.is_constant() ? precision_for(builder.precision, right.shape[1].fixed(), right.numel().fixed())
                      : Precision::ieee;
  builder.emit<MatMulStep>(Value{result.buffer, result.dtype, sizes, strides}, left, right,
                           b.is_constant() ? packed_matrices(right, precision) : Value(),
                           bias ? dense(bias) : bias, precision);
  return result;
}

}  // namespace rondel::plan
