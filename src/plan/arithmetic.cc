#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "plan/map.h"
#include "plan/operations.h"
#include "rondel/internal/dtype_info.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

// Reduces dense x [outer, size, inner] to y [outer, inner].
class ReduceStep : public Step {
 public:
  ReduceStep(const Value& y, const Value& x, Function function, Size outer, Size size, Size inner)
      : Step({y}, {x}),
        planned_{outer, size, inner},
        function_(function),
        outer_(outer),
        size_(size),
        inner_(inner),
        item_size_(item_size(x.dtype)),
        kernels_of_dtype_(number_kernels(kernels_, x.dtype)) {
    estimate.cost.flops = x.numel();
    share_out(x.numel() * 2, outer);
  }

  void run(const Frame& frame) const override {
    const Interval mine = frame.workers.share(frame[outer_]);
    const int64_t size = frame[size_];
    const int64_t inner = frame[inner_];
    const int64_t piece = kWorkPerPoll / (size * inner + 1) + 1;
    for (int64_t first = mine.begin; first < mine.end; first += piece) {
      if (first > mine.begin && poll_cancellation()) return;
      const int64_t skipped = first * inner * item_size_;
      kernels_of_dtype_.reduce({function_, at<std::byte>(frame, 1) + skipped * size,
                                at<std::byte>(frame, 0) + skipped, std::min(piece, mine.end - first), size,
                                inner});
    }
  }

  Sizes summed_shape() const override {
    return function_ == Function::add ? Sizes(planned_, planned_ + 3) : Sizes();
  }
  bool is_pure() const override { return true; }

  void emit_batched(const Values& batched) const override {
    const Size count = batched[0].shape[0];
    const Value y =
        batched[0].builder().allocate(batched[0].dtype, batched[0].shape, memory_order(batched[0]));
    y.builder().emit<ReduceStep>(y, dense(batched[1]), function_, count * planned_[0], planned_[1],
                                 planned_[2]);
    copy_into(batched[0], y);
  }

  // Only for integers that are reduced to one, as in the product of a shape.
  bool trace() const override {
    if (operands[0].dtype != DType::int64 || operands[0].numel() != 1 || operands[1].numel() == 0)
      return false;
    const Sizes terms = traced(operands[1]);
    Size total = terms[0];
    for (const Size& term : std::span(terms).subspan(1))
      total = traced_function({function_}, {total, term}, operands[0], kernels_of_dtype_.evaluate);
    set_traced(operands[0], {total});
    return true;
  }

 private:
  Size planned_[3];  // the next three, while planning
  Function function_;
  BoundSize outer_;
  BoundSize size_;
  BoundSize inner_;
  int64_t item_size_;
  const NumberKernels& kernels_of_dtype_;
};

// Running totals along the middle axis of dense x [outer, size, inner].
template <class T>
class AccumulateStep : public Step {
 public:
  AccumulateStep(const Value& y, const Value& x, int64_t axis, Function function)
      : Step({y}, {x}),
        numel_(x.numel()),
        block_(x.numel_of(axis, x.rank())),
        inner_(x.numel_of(axis + 1, x.rank())),
        multiplies_(function == Function::multiply) {}

  void run(const Frame& frame) const override {
    const int64_t block = frame[block_];
    const int64_t inner = frame[inner_];
    for (int64_t first = 0; first < frame[numel_]; first += block) {
      const T* const x = at<T>(frame, 1) + first;
      T* const y = at<T>(frame, 0) + first;
      if (inner == 1) {
        multiplies_ ? std::partial_sum(x, x + block, y, std::multiplies())
                    : std::partial_sum(x, x + block, y);
        continue;
      }
      std::copy_n(x, inner, y);
      for (int64_t i = inner; i < block; ++i) y[i] = multiplies_ ? y[i - inner] * x[i] : y[i - inner] + x[i];
    }
  }

 private:
  BoundSize numel_;
  BoundSize block_;
  BoundSize inner_;
  bool multiplies_;
};

Sizes broadcast_shape(const Values& inputs) {
  Sizes shape;
  for (const Value& x : inputs) {
    if (x.shape.size() > shape.size()) shape.insert(shape.begin(), x.shape.size() - shape.size(), 1);
    for (int64_t back = 1; back <= x.rank(); ++back) {
      if (x.shape.end()[-back] != 1) shape.end()[-back] = x.shape.end()[-back];
    }
  }
  return shape;
}

// The memory order of the first input that varies and is not broadcast. Empty means row-major.
Axes order_to_follow(const Values& inputs) {
  for (const Value& x : inputs) {
    bool is_whole = x.buffer->varies;
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      is_whole = is_whole && (x.shape[axis] == 1 || x.strides[axis] != 0);
    if (is_whole) return x.is_dense() ? Axes() : memory_order(x);
  }
  return {};
}

}  // namespace

DType working_type(DType dtype) {
  if (dtype == DType::float64 || dtype == DType::uint64) return dtype;
  return is_floating(dtype) ? DType::float32 : DType::int64;
}

Value map(Function function, const Values& inputs, float alpha, float beta) {
  const DType dtype = inputs[0].dtype;
  if (math::needs_floats(function) && !is_floating(dtype))
    fail("the input is ", to_string(dtype), ", expected floats");
  const Sizes shape = broadcast_shape(inputs);
  Values operands;
  for (const Value& x : inputs) {
    if (x.dtype != dtype)
      fail("the inputs are ", to_string(dtype), " and ", to_string(x.dtype), ", expected one dtype");
    operands.push_back(expanded(cast_to(x, working_type(dtype)), shape));
  }
  Builder& builder = inputs[0].builder();
  const Value result = builder.allocate(working_type(dtype), shape, order_to_follow(operands));
  builder.emit<Map>(result, operands, Instruction{.function = function, .alpha = alpha, .beta = beta});
  return cast_to(result, dtype);
}

Value like(const Value& x, double number) { return x.builder().scalar(number, x.dtype); }

Value where(const Value& condition, const Value& a, const Value& b) {
  return map(Function::where, {cast_to(condition, a.dtype), a, b});
}

Value reduced(Function function, const Value& x, const Axes& axes) {
  // The terms are taken in the order of their indices, so that x's layout changes no bit of the result. Each
  // kept axis stays outside or inside the reduced axes, as it lies in memory.
  Size widest = 0;
  Sizes shape = x.shape;
  for (const int64_t axis : axes) {
    if (std::exchange(shape[axis], 1) > 1) widest = std::max(widest, abs(x.strides[axis]));
  }
  if (shape == x.shape) return x;
  Axes order = memory_order(x);
  std::erase_if(order, [&](int64_t axis) { return std::ranges::binary_search(axes, axis); });
  const auto inner = std::ranges::find_if(order, [&](int64_t axis) { return abs(x.strides[axis]) < widest; });
  const Size outer_size = product_of(picked(shape, {order.begin(), inner}));
  const Size inner_size = product_of(picked(shape, {inner, order.end()}));
  order.insert(inner, axes.begin(), axes.end());
  const Value result = x.builder().allocate(working_type(x.dtype), shape, order);
  x.builder().emit<ReduceStep>(result, dense(permuted(cast_to(x, result.dtype), order)), function, outer_size,
                               product_of(picked(x.shape, axes)), inner_size);
  if (x.numel() > 0 || is_floating(x.dtype) ||
      (function != Function::maximum && function != Function::minimum))
    return cast_to(result, x.dtype);
  // The maximum or minimum of no integers is the limit of x's own dtype, not of the working type.
  const bool is_signed = dtype_info(x.dtype).kind == DTypeKind::signed_integer;
  const uint64_t least = is_signed ? uint64_t{1} << (8 * item_size(x.dtype) - 1) : 0;
  return expanded(
      cast_to(selected(x.builder().vector<uint64_t>({function == Function::maximum ? least : ~least}), 0, 0),
              x.dtype),
      shape);
}

Value accumulated(Function function, const Value& x, int64_t axis) {
  const Axes order = memory_order(x);
  const Value source = dense(permuted(cast_to(x, working_type(x.dtype)), order));
  const Value totals = x.builder().allocate(source.dtype, source.shape);
  const int64_t place = inverse_of(order)[axis];
  if (source.dtype == DType::float32) {
    x.builder().emit<AccumulateStep<float>>(totals, source, place, function);
  } else if (source.dtype == DType::float64) {
    x.builder().emit<AccumulateStep<double>>(totals, source, place, function);
  } else {
    x.builder().emit<AccumulateStep<uint64_t>>(totals, source, place, function);
  }
  return cast_to(permuted(totals, inverse_of(order)), x.dtype);
}

Value mean(const Value& x, const Axes& axes) {
  const Value wide = cast_to(x, working_type(x.dtype));
  return cast_to(reduced(Function::add, wide, axes) /
                     size_scalar(x.builder(), product_of(picked(x.shape, axes)), wide.dtype),
                 x.dtype);
}

}  // namespace rondel::plan
