// ArgMax, ArgMin and TopK. NaN counts as the largest number.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_extreme(InferenceContext& context) {
  Dims shape = context.shape(0);
  const int64_t axis = checked_axis(context.integer("axis", 0), context.rank(0));
  context.need_at_least(std::exchange(shape[axis], 1), 1, "the size of the axis");
  if (context.integer("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
  context.set(0, DType::int64, shape);
}

template <bool Largest>
Values lower_extreme(LoweringContext& context) {
  const int64_t axis = checked_axis(context.integer("axis", 0), context.rank(0));
  const bool from_end = context.integer("select_last_index", 0) != 0;
  const Value found = top_positions(from_end ? reversed(context[0], axis) : context[0], axis, 1, Largest);
  return {reshaped(from_end ? size_like(found, context[0].shape[axis] - 1) - found : found,
                   context.output_shape())};
}

void infer_top_k(InferenceContext& context) {
  Dims shape = context.shape(0);
  need_one_value(context, 1);
  Dim& size = shape[checked_axis(context.integer("axis", -1), context.rank(0))];
  const Dim count = context.sizes(1)[0];
  context.need_at_least(std::exchange(size, count) - count, 0, "the size of the axis less k");
  context.set(0, context.dtype(0), shape);
  context.set(1, DType::int64, shape);
}

Values lower_top_k(LoweringContext& context) {
  const Value& x = context[0];
  const int64_t axis = checked_axis(context.integer("axis", -1), x.rank());
  const Value found =
      top_positions(x, axis, context.output_shape()[axis], context.integer("largest", 1) != 0);
  return {taken(reshaped(x, {x.numel()}), 0, element_positions(found, x.shape, axis)), found};
}

AxisEffect extreme_along(InferenceContext& context, size_t /*input*/, const AxisPlace& place) {
  const int64_t axis = checked_axis(context.integer("axis", 0), context.rank(0));
  const bool is_shifted = axis < place.axis && context.integer("keepdims", 1) == 0;
  return apart_if(place.axis != axis, place.moved_to(place.axis - (is_shifted ? 1 : 0)));
}

AxisEffect top_k_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart_if(input == 0 && place.axis != checked_axis(context.integer("axis", -1), context.rank(0)),
                  place);
}

constexpr Op kTop[] = {{.name = "ArgMax",
                        .inputs = {1, 1},
                        .infer = infer_extreme,
                        .lower = lower_extreme<true>,
                        .along = extreme_along,
                        .attributes = "axis keepdims select_last_index"},
                       {.name = "ArgMin",
                        .inputs = {1, 1},
                        .infer = infer_extreme,
                        .lower = lower_extreme<false>,
                        .along = extreme_along,
                        .attributes = "axis keepdims select_last_index"},
                       {.name = "TopK",
                        .inputs = {2, 2},
                        .infer = infer_top_k,
                        .lower = lower_top_k,
                        .along = top_k_along,
                        .attributes = "axis largest sorted",
                        .outputs = 2}};

}  // namespace

Ops top_ops() { return kTop; }

}  // namespace rondel::ops
