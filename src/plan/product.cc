#include <algorithm>

#include "base/fail.h"
#include "base/precision.h"
#include "plan/map.h"
#include "plan/operations.h"

namespace rondel::plan {
namespace {

// out[g] = bias + left[g] * right[g], for operands of three axes.
class ProductStep : public Step {
 public:
  ProductStep(const Value& out, const Value& left, const Value& right, const Value& packed, const Value& bias,
              Precision precision)
      : Step({out}, {left, packed ? packed : right}),
        groups_(out.shape[0]),
        rows_(out.shape[1]),
        out_(out.strides),
        left_(left.strides),
        right_{right.shape[1], right.shape[2], {}, right.shape[2] > 1 && right.strides[2] != 1,
               nullptr,        precision},
        is_packed_(packed),
        right_step_(packed ? kernels_.packed_size(right_.depth, right_.columns, precision)
                           : right.strides[0]) {
    right_.source.stride = right.strides[right_.transposed ? 2 : 1];
    if (bias) operands.push_back(bias);
    cost.flops = 2 * static_cast<double>(rows_) * static_cast<double>(right.numel());
    constexpr double rows_to_read_weights = 3;
    share_out((static_cast<double>(rows_) + rows_to_read_weights) * static_cast<double>(right.numel()),
              std::max(rows_, right_.columns / kColumnGrain));
  }

  bool takes_epilogue() const override { return true; }

  void run(const Frame& frame) const override {
    const Crew& crew = frame.crew;
    const int64_t width = right_.columns;
    const bool by_rows = rows_ >= 24 * int64_t{crew.size} || width < kColumnGrain * crew.size;
    const Range rows = by_rows ? crew.share(rows_) : Range{0, rows_};
    const Range columns = by_rows ? Range{0, width} : crew.share(width, kColumnGrain);
    // A block of results stays in L1 for the epilogue, unless it takes more rows to repay reading the
    // weights.
    const int64_t repaying = groups_ * right_.depth * width > (4 << 10) ? 96 : 12;
    const int64_t block = std::max(repaying, (4 << 10) / (groups_ * width) / 6 * 6);
    const bool rows_are_whole = columns.size() == width && out_[1] == groups_ * width;
    for (int64_t first = rows.begin; first < rows.end; first += block) {
      const int64_t count = std::min(block, rows.end - first);
      for (int64_t g = 0; g < groups_; ++g) {
        RightMatrix right = right_;
        (is_packed_ ? right.packed : right.source.data) = at(frame, 2) + g * right_step_;
        const int64_t start = g * out_[0] + first * out_[1];
        kernels_.multiply({at(frame, 1) + g * left_[0] + first * left_[1], left_[1]}, count, right,
                          addresses.size() > 3 ? at(frame, 3) : nullptr, {at(frame, 0) + start, out_[1]},
                          columns);
        if (epilogue == nullptr || rows_are_whole) continue;
        const int64_t joined = columns.size() == out_[1] ? count : 1;
        for (int64_t row = 0; row < count; row += joined) {
          const int64_t begin = start + row * out_[1] + columns.begin;
          epilogue->run_on(frame, {begin, begin + joined * columns.size()});
        }
      }
      if (epilogue != nullptr && rows_are_whole)
        epilogue->run_on(frame, {first * out_[1], (first + count) * out_[1]});
    }
  }

 private:
  int64_t groups_;
  int64_t rows_;
  Shape out_;  // strides
  Shape left_;
  RightMatrix right_;
  bool is_packed_;
  int64_t right_step_;
};

Axes joined(Axes first, const Axes& second, const Axes& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

// x with each list of axes as one.
Value as_three_axes(const Value& x, const Axes& first, const Axes& second, const Axes& third) {
  const auto size = [&](const Axes& axes) { return product_of(picked(x.shape, axes)); };
  return reshaped(permuted(x, joined(first, second, third)), {size(first), size(second), size(third)});
}

Value packed_matrices(const Value& right, Precision precision) {
  Builder& builder = right.builder();
  const GraphKernels& kernels = *builder.backend().graph;
  const int64_t size =
      checked_multiply(right.shape[0], kernels.packed_size(right.shape[1], right.shape[2], precision));
  return builder.packed(std::string(to_string(precision)), {right}, size, [&](float* packed) {
    const bool transposed = !right.is_dense();
    const Tensor values = builder.known(transposed ? permuted(right, {0, 2, 1}) : right);
    pack_matrices(kernels, right.shape, values.data(), transposed, packed, precision);
  });
}

// For the types that have no kernel. The axes of a and b past those of `shape` are summed.
Value summed_term_by_term(const Value& a, const Value& b, const Shape& shape) {
  Value zeros = filled(a.builder(), 0, {a.dtype, shape});
  if (a.numel() == 0 || b.numel() == 0) return zeros;
  const int64_t depth = product_of(std::span(a.shape).subspan(shape.size()));
  const auto terms_first = [&](const Value& x) {
    Shape joined_terms(x.shape.begin(), x.shape.begin() + std::ssize(shape));
    joined_terms.push_back(depth);
    return moved_axis(reshaped(x, joined_terms), std::ssize(shape), 0);
  };
  const Repetition terms{a.builder().scalar(static_cast<double>(depth), DType::int64),
                         {zeros},
                         {terms_first(a), terms_first(b)}};
  return repeated(terms, [](const Values& x) -> Values { return {x[1] + x[2] * x[3]}; })[0];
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

Value contracted(const Value& a, const Value& b, int64_t summed, const Value& bias) {
  if (a.dtype != b.dtype)
    fail("the inputs are ", to_string(a.dtype), " and ", to_string(b.dtype), ", expected one dtype");
  if (a.is_constant() && !b.is_constant() && !bias) return contracted(b, a, summed);
  const int64_t rank = a.rank() - summed;
  Axes terms = first_axes(a.rank());
  terms.erase(terms.begin(), terms.begin() + rank);
  Shape shape(rank);
  for (int64_t axis = 0; axis < rank; ++axis)
    shape[axis] = a.shape[axis] == 1 ? b.shape[axis] : a.shape[axis];
  if (working_type(a.dtype) != DType::float32 || a.numel() == 0 || b.numel() == 0) {
    const Value sums = summed_term_by_term(a, b, shape);
    return bias ? sums + bias : sums;
  }
  if (a.dtype != DType::float32) {
    const auto widened = [](const Value& x) { return x ? cast_to(x, DType::float32) : x; };
    return cast_to(contracted(widened(a), widened(b), summed, widened(bias)), a.dtype);
  }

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
  if (left.shape[2] > 1 && left.strides[2] != 1) left = dense(left);
  Value right = as_three_axes(b, groups, terms, columns);
  if (!b.is_constant() && right.strides[1] != 1 && right.strides[2] != 1) right = dense(right);

  const auto first_long = std::ranges::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin();
  const bool groups_first = std::ranges::count(groups, first_long) > 0;
  Builder& builder = a.builder();
  Value result = builder.allocate(
      DType::float32, shape, groups_first ? joined(groups, rows, columns) : joined(rows, groups, columns));
  builder.mixed_sizes.push_back(left.shape[2]);
  const Shape sizes{left.shape[0], left.shape[1], right.shape[2]};
  const Shape strides = groups_first ? row_major_strides(sizes) : Shape{sizes[2], sizes[0] * sizes[2], 1};
  const Precision precision =
      b.is_constant() ? precision_for(builder.precision, right.shape[1], right.numel()) : Precision::ieee;
  builder.emit<ProductStep>(Value{result.buffer, result.dtype, sizes, strides}, left, right,
                            b.is_constant() ? packed_matrices(right, precision) : Value(),
                            bias ? dense(bias) : bias, precision);
  return result;
}

}  // namespace rondel::plan
