// MaxPool and AveragePool, over any number of spatial axes.
#include "ops/sliding.h"

namespace rondel::ops {
namespace {

std::vector<SlidingAxis> pool_axes(Site& site) {
  const std::vector<int64_t> kernel = site.list<int64_t>("kernel_shape");
  return sliding_axes(site, {kernel.begin(), kernel.end()}, false);
}

void infer_pool(Site& site) {
  const std::vector<SlidingAxis> axes = pool_axes(site);
  const Dims shape = slid_shape(site, site.shape(0)[1], axes);
  site.set(0, site.dtype(0), shape);
  site.set(1, DType::int64, shape);
}

Values lower_max_pool(Lowering& site) {
  const Value& x = site[0];
  const Sliding sliding = sliding_of(pool_axes(site), false);
  const Value y = pooled(Function::maximum, x, sliding);
  if (!site.wants(1)) return {y};
  if (x.numel() == 0 && y.numel() > 0) fail("an empty input has no positions");
  const Value positions = pooled_positions(x, sliding);
  if (site.integer("storage_order", 0) == 0) return {y, positions};
  // The number that each position has when the spatial axes are in column-major order.
  Axes order = first_axes(x.rank());
  std::reverse(order.begin() + 2, order.end());
  const Value numbers = permuted(reshaped(counting(site.builder, x.numel()), picked(x.shape, order)), order);
  return {y, taken(reshaped(numbers, {x.numel()}), 0, positions)};
}

Values lower_average_pool(Lowering& site) {
  const Value x = widened(site[0]);
  const std::vector<SlidingAxis> axes = pool_axes(site);
  Sliding sliding = sliding_of(axes, false);
  const Value sums = pooled(Function::add, x, sliding);
  // The divisors are the same pool over ones, which reach over the padding if that counts.
  Shape counted = x.shape;
  counted[0] = counted[1] = 1;
  for (size_t a = 0; a < axes.size() && site.integer("count_include_pad", 0) != 0; ++a) {
    WindowAxis& axis = sliding.axes[a];
    counted[a + 2] += std::exchange(axis.pad, 0) + axes[a].after.number();
    // What ceil_mode adds is no padding to PyTorch and ONNX Runtime. ONNX's own tests count it in a dilated
    // pool with no pads, which PyTorch does not have.
    if (axis.dilation > 1 && !site.has("pads")) counted[a + 2] += axis.stride;
  }
  return {cast_to(sums / pooled(Function::add, filled(site.builder, 1, {x.dtype, counted}), sliding),
                  site.dtype(0))};
}

constexpr Op kPool[] = {
    {.name = "MaxPool",
     .inputs = {1, 1},
     .infer = infer_pool,
     .lower = lower_max_pool,
     .attributes = "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
     .outputs = 2,
     .is_costly = true},
    {.name = "AveragePool",
     .inputs = {1, 1},
     .infer = infer_pool,
     .lower = lower_average_pool,
     .attributes = "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     .is_costly = true}};

}  // namespace

Ops pool_ops() { return kPool; }

}  // namespace rondel::ops
