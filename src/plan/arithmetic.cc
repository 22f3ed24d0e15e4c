#include <algorithm>

#include "base/fail.h"
#include "plan/map.h"
#include "plan/operations.h"

namespace rondel::plan {
namespace {

class ReduceStep : public Step {
 public:
  ReduceStep(const Value& y, const Value& x, const Reduction& sizes)
      : Step({y}, {x}),
        sizes_(sizes),
        item_size_(item_size(x.dtype)),
        reduce_(number_kernels(kernels_, x.dtype).reduce) {
    cost.flops = static_cast<double>(x.numel());
    share_out(2 * static_cast<double>(x.numel()), sizes.outer);
  }

  void run(const Frame& frame) const override {
    const Range mine = frame.crew.share(sizes_.outer);
    const int64_t skipped = mine.begin * sizes_.inner * item_size_;
    reduce_({sizes_.function, at<std::byte>(frame, 1) + skipped * sizes_.size,
             at<std::byte>(frame, 0) + skipped, mine.size(), sizes_.size, sizes_.inner});
  }

 private:
  Reduction sizes_;
  int64_t item_size_;
  Reduce reduce_;
};

Shape broadcast_shape(const Values& inputs) {
  Shape shape;
  for (const Value& x : inputs) {
    if (x.shape.size() > shape.size()) shape.insert(shape.begin(), x.shape.size() - shape.size(), 1);
    for (int64_t back = 1; back <= x.rank(); ++back) {
      if (x.shape.end()[-back] != 1) shape.end()[-back] = x.shape.end()[-back];
    }
  }
  return shape;
}

// The order of the first input that varies and is not broadcast.
Axes order_to_follow(const Values& inputs) {
  for (const Value& x : inputs) {
    bool is_whole = !x.is_constant();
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
  const Shape shape = broadcast_shape(inputs);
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
  // The terms go in the order of their indices, so that the layout changes no bit. The other axes stay on the
  // side of them where they lie.
  int64_t widest = 0;
  Shape shape = x.shape;
  for (const int64_t axis : axes) {
    if (std::exchange(shape[axis], 1) > 1) widest = std::max(widest, std::abs(x.strides[axis]));
  }
  if (shape == x.shape) return x;
  Axes order = memory_order(x);
  std::erase_if(order, [&](int64_t axis) { return std::ranges::binary_search(axes, axis); });
  const auto inner =
      std::ranges::find_if(order, [&](int64_t axis) { return std::abs(x.strides[axis]) < widest; });
  const Reduction sizes{function,
                        nullptr,
                        nullptr,
                        product_of(picked(shape, {order.begin(), inner})),
                        product_of(picked(x.shape, axes)),
                        product_of(picked(shape, {inner, order.end()}))};
  order.insert(inner, axes.begin(), axes.end());
  x.builder().mixed_sizes.push_back(sizes.size);
  const Value result = x.builder().allocate(working_type(x.dtype), shape, order);
  x.builder().emit<ReduceStep>(result, dense(permuted(cast_to(x, result.dtype), order)), sizes);
  if (x.numel() > 0 || is_floating(x.dtype) ||
      (function != Function::maximum && function != Function::minimum))
    return cast_to(result, x.dtype);
  // The extreme of no integers is that of their own type.
  const bool is_signed = dtype_info(x.dtype).kind == DTypeKind::signed_integer;
  const uint64_t least = is_signed ? uint64_t{1} << (8 * item_size(x.dtype) - 1) : 0;
  return expanded(
      cast_to(selected(x.builder().vector<uint64_t>({function == Function::maximum ? least : ~least}), 0, 0),
              x.dtype),
      shape);
}

Value mean(const Value& x, const Axes& axes) {
  const Value wide = cast_to(x, working_type(x.dtype));
  return cast_to(
      reduced(Function::add, wide, axes) / like(wide, static_cast<double>(product_of(picked(x.shape, axes)))),
      x.dtype);
}

}  // namespace rondel::plan
