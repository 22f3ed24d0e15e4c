// Ops that repeat values: Expand, Tile, and ConstantOfShape, whose value is its second input.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_tile(InferenceContext& context) {
  Dims shape = context.sizes(1);
  const Dims& from = context.shape(0, std::ssize(shape));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    context.need_at_least(shape[axis], 0, "a number of repeats");
    shape[axis] = shape[axis] * from[axis];
  }
  context.set(0, context.dtype(0), shape);
}

Values lower_tile(LoweringContext& context) {
  const Dims repeats = context.sizes(1);
  if (product_of(context.output_shape()) == 0)
    return {filled(context.builder, 0, {context.dtype(0), context.output_shape()})};
  Value x = context[0];
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    if (repeats[axis] == 1) continue;
    x = unsqueezed(x, axis);
    x.shape[axis] = repeats[axis].number();
    x.strides[axis] = 0;
  }
  return {reshaped(x, context.output_shape())};
}

void infer_constant_of_shape(InferenceContext& context) {
  need_one_value(context, 1);
  context.set(0, context.has(1) ? context.dtype(1) : DType::float32, context.sizes(0));
}

Values lower_constant_of_shape(LoweringContext& context) {
  return {expanded(context.has(1) ? reshaped(context[1], {}) : context.builder.scalar(0),
                   context.output_shape())};
}

AxisEffect expand_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input == 0) return along_elements(context, input, place);
  return apart(
      place.moved_to(place.axis + std::ssize(*context.outputs[0].shape) - std::ssize(context.sizes(1))));
}

// A new axis lies outside what it repeats.
AxisEffect tile_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart(
      {place.axis, place.size, input == 0 ? place.factor : place.factor * context.shape(0)[place.axis]});
}

Values tile_gradient(const Backprop& back) {
  if (back.dy[0].numel() == 0) return {expanded(like(back[0], 0), back[0].shape)};
  const Dims counts = back.context.sizes(1);
  Sizes shape;
  Axes copies;
  for (int64_t axis = 0; axis < back[0].rank(); ++axis) {
    copies.push_back(2 * axis);
    shape.insert(shape.end(), {counts[axis].number(), back[0].shape[axis]});
  }
  return {reshaped(reduced(Function::add, reshaped(back.dy[0], shape), copies), back[0].shape)};
}

constexpr Op kExpand[] = {
    {.name = "Expand",
     .inputs = {2, 2},
     .infer =
         [](InferenceContext& context) {
           context.set(0, context.dtype(0), context.broadcast(context.shape(0), context.sizes(1)));
         },
     .lower = [](LoweringContext& context) -> Values {
       return {expanded(context[0], context.output_shape())};
     },
     .along = expand_along,
     .moves = 1,
     .size_inputs = 0b10,
     .gradient = [](const Backprop& back) { return back.dy; }},
    {.name = "Tile",
     .inputs = {2, 2},
     .infer = infer_tile,
     .lower = lower_tile,
     .along = tile_along,
     .size_inputs = 0b10,
     .gradient = tile_gradient},
    {.name = "ConstantOfShape",
     .inputs = {1, 2},
     .infer = infer_constant_of_shape,
     .lower = lower_constant_of_shape,
     .along = [](InferenceContext& context, size_t input,
                 const AxisPlace& place) { return apart_if(context.inputs[input].sizes.has_value(), place); },
     .size_inputs = 0b1}};

}  // namespace

Ops expand_ops() { return kExpand; }

}  // namespace rondel::ops
