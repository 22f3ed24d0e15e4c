// Concat. Where the layouts allow, a plan writes each part straight into its place in the result.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// The inputs that add something along the axis. As in ONNX Runtime, the others need not match in shape.
Axes counted_parts(InferenceContext& context) {
  Axes parts = first_axes(std::ssize(context.inputs));
  std::erase_if(parts, [&](int64_t i) {
    return context.shape(i) == Dims{0} ||
           context.shape(i)[checked_axis(context.integer("axis"), context.rank(i))] == 0;
  });
  return parts.empty() ? Axes{0} : parts;
}

void infer_concat(InferenceContext& context) {
  const Axes parts = counted_parts(context);
  Dims shape = context.shape(parts[0]);
  const int64_t rank = std::ssize(shape);
  const int64_t axis = checked_axis(context.integer("axis"), rank);
  for (const size_t i : std::span(parts).subspan(1)) {
    const Dims& part = context.shape(i, rank);
    for (int64_t k = 0; k < rank; ++k)
      shape[k] = k == axis ? shape[k] + part[k] : context.same(shape[k], part[k], "sizes off the axis");
  }
  for (size_t i = 1; i < context.inputs.size(); ++i) context.need_one_dtype({0, i});
  context.set(0, context.dtype(0), shape);
}

Values lower_concat(LoweringContext& context) {
  const Values parts = picked(context.given, counted_parts(context));
  return {concatenated(parts, checked_axis(context.integer("axis"), parts[0].rank()))};
}

Values concat_gradient(const Backprop& back) {
  const int64_t axis = checked_axis(back.context.integer("axis"), back.y[0].rank());
  Values parts = back.context.given;  // an empty input is its own gradient
  Size begin = 0;
  for (const int64_t i : counted_parts(back.context)) {
    parts[i] = sliced(back.dy[0], axis, begin, back[i].shape[axis]);
    begin += back[i].shape[axis];
  }
  return parts;
}

AxisEffect concat_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart_if(place.axis != checked_axis(context.integer("axis"), context.rank(input)), place);
}

constexpr Op kConcat[] = {{.name = "Concat",
                           .inputs = {1, kAnyNumber},
                           .infer = infer_concat,
                           .lower = lower_concat,
                           .along = concat_along,
                           .attributes = "axis",
                           .moves = ~0U,
                           .gradient = concat_gradient}};

}  // namespace

Ops concat_ops() { return kConcat; }

}  // namespace rondel::ops
