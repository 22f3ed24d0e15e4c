// Shape and Size, which add no step to a plan unless one reads their values.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_shape(InferenceContext& context) {
  const int64_t rank = context.rank(0);
  const auto edge = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = edge(context.integer("start", 0));
  const int64_t end = std::max(start, edge(context.integer("end", rank)));
  context.set(0, DType::int64, {end - start});
  context.outputs[0].sizes.emplace(context.shape(0).begin() + start, context.shape(0).begin() + end);
}

void infer_size(InferenceContext& context) {
  context.set(0, DType::int64, {});
  context.outputs[0].sizes = {product(context.shape(0))};
}

Values lower_sizes(LoweringContext& context) {
  Sizes numbers;
  for (const Dim& size : *context.outputs[0].sizes) numbers.push_back(size.number());
  return {reshaped(size_vector(context.builder, numbers), context.output_shape())};
}

AxisEffect shape_along(InferenceContext& /*context*/, size_t /*input*/, const AxisPlace& /*place*/) {
  return {Reach::own};
}

constexpr Op kShape[] = {
    {.name = "Shape",
     .inputs = {1, 1},
     .infer = infer_shape,
     .lower = lower_sizes,
     .along = shape_along,
     .attributes = "start end"},
    {.name = "Size", .inputs = {1, 1}, .infer = infer_size, .lower = lower_sizes, .along = shape_along}};

}  // namespace

Ops shape_ops() { return kShape; }

}  // namespace rondel::ops
