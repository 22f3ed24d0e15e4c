// MaxPool and AveragePool, over any number of spatial axes.
#include "ops/sliding.h"

namespace rondel::ops {
namespace {

std::vector<SlidingAxis> pool_axes(InferenceContext& context) {
  const std::vector<int64_t> kernel = context.list<int64_t>("kernel_shape");
  return sliding_axes(context, {kernel.begin(), kernel.end()}, false);
}

void infer_pool(InferenceContext& context) {
  const std::vector<SlidingAxis> axes = pool_axes(context);
  const Dims shape = slid_shape(context, context.shape(0)[1], axes);
  context.set(0, context.dtype(0), shape);
  context.set(1, DType::int64, shape);
}

Values lower_max_pool(LoweringContext& context) {
  const Value& x = context[0];
  const Sliding sliding = sliding_of(pool_axes(context), false);
  const Value y = pooled(Function::maximum, x, sliding);
  if (!context.wants(1)) return {y};
  if (x.numel() == 0 && y.numel() > 0) fail("an empty input has no positions");
  const Value positions = pooled_positions(x, sliding);
  if (context.integer("storage_order", 0) == 0) return {y, positions};
  // The number that each position has when the spatial axes are in column-major order.
  Axes order = first_axes(x.rank());
  std::reverse(order.begin() + 2, order.end());
  const Value numbers =
      permuted(reshaped(counting(context.builder, x.numel()), picked(x.shape, order)), order);
  return {y, taken(reshaped(numbers, {x.numel()}), 0, positions)};
}

Values lower_average_pool(LoweringContext& context) {
  const Value x = widened(context[0]);
  const std::vector<SlidingAxis> axes = pool_axes(context);
  Sliding sliding = sliding_of(axes, false);
  const Value sums = pooled(Function::add, x, sliding);
  // The divisors come from the same pool run over ones, which cover the padding too with count_include_pad.
  Sizes counted = x.shape;
  counted[0] = counted[1] = 1;
  for (size_t a = 0; a < axes.size() && context.integer("count_include_pad", 0) != 0; ++a) {
    ConvAxis& axis = sliding.axes[a];
    counted[a + 2] += std::exchange(axis.pad, 0) + axes[a].after.number();
    // PyTorch and ONNX Runtime do not count the overhang that ceil_mode adds as padding. ONNX's own tests do
    // count it in a dilated pool with no pads, a case that PyTorch does not have.
    if (axis.dilation > 1 && !context.has("pads")) counted[a + 2] += axis.stride;
  }
  // Along an axis where every window is whole, one window stands for all.
  for (size_t a = 0; a < axes.size(); ++a) {
    ConvAxis& axis = sliding.axes[a];
    if (axis.pad != 0 || axis.output == 0 || axis.reach() > counted[a + 2]) continue;
    axis.output = 1;
    counted[a + 2] = (axis.kernel - 1) * axis.dilation + 1;
  }
  return {cast_to(sums / pooled(Function::add, filled(context.builder, 1, {x.dtype, counted}), sliding),
                  context.dtype(0))};
}

AxisEffect pool_along(InferenceContext& context, size_t /*input*/, const AxisPlace& place) {
  if (context.wants(1)) return {Reach::all};  // the positions count from the start of the whole input
  return sliding_along(context, pool_axes(context), place);
}

constexpr Op kPool[] = {
    {.name = "MaxPool",
     .inputs = {1, 1},
     .infer = infer_pool,
     .lower = lower_max_pool,
     .along = pool_along,
     .attributes = "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
     .outputs = 2,
     .is_costly = true},
    {.name = "AveragePool",
     .inputs = {1, 1},
     .infer = infer_pool,
     .lower = lower_average_pool,
     .along = pool_along,
     .attributes = "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     .is_costly = true}};

}  // namespace

Ops pool_ops() { return kPool; }

}  // namespace rondel::ops
