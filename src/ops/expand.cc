// Ops that repeat values: Expand, Tile, and ConstantOfShape, whose value is its second input.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_tile(Site& site) {
  Dims shape = site.sizes(1);
  const Dims& from = site.shape(0, std::ssize(shape));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    site.need_at_least(shape[axis], 0, "a number of repeats");
    shape[axis] = shape[axis] * from[axis];
  }
  site.set(0, site.dtype(0), shape);
}

Values lower_tile(Lowering& site) {
  const std::vector<int64_t> repeats = site.integers(1);
  if (product_of(site.output_shape()) == 0)
    return {filled(site.builder, 0, {site.dtype(0), site.output_shape()})};
  Value x = site[0];
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    if (repeats[axis] == 1) continue;
    x = unsqueezed(x, axis);
    x.shape[axis] = repeats[axis];
    x.strides[axis] = 0;
  }
  return {reshaped(x, site.output_shape())};
}

void infer_constant_of_shape(Site& site) {
  need_one_value(site, 1);
  site.set(0, site.has(1) ? site.dtype(1) : DType::float32, site.sizes(0));
}

Values lower_constant_of_shape(Lowering& site) {
  return {expanded(site.has(1) ? reshaped(site[1], {}) : site.builder.scalar(0), site.output_shape())};
}

constexpr Op kExpand[] = {
    {.name = "Expand",
     .inputs = {2, 2},
     .infer = [](Site& site) { site.set(0, site.dtype(0), site.broadcast(site.shape(0), site.sizes(1))); },
     .lower = [](Lowering& site) -> Values { return {expanded(site[0], site.output_shape())}; },
     .moves = 1,
     .gradient = [](const Backprop& back) { return back.dy; }},
    {"Tile", {2, 2}, infer_tile, lower_tile},
    {"ConstantOfShape", {1, 2}, infer_constant_of_shape, lower_constant_of_shape}};

}  // namespace

Ops expand_ops() { return kExpand; }

}  // namespace rondel::ops
