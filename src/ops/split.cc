// Split, whose outputs are views.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_split(InferenceContext& context) {
  Dims shape = context.shape(0);
  const int64_t axis = checked_axis(context.integer("axis", 0), context.rank(0));
  const auto count = std::ssize(context.outputs);
  const Dim total = shape[axis];
  Dims sizes = context.has(1) ? context.sizes(1) : Dims();
  if (sizes.empty()) {
    sizes.assign(count, (total + (count - 1)) / count);
    sizes.back() = total - sizes[0] * (count - 1);
  }
  context.same(std::ssize(sizes), context.integer("num_outputs", count), "the numbers of pieces");
  context.same(std::ssize(sizes), count, "the numbers of pieces and of outputs");
  Dim sum = 0;
  for (int64_t k = 0; k < count; ++k) {
    sum = sum + (shape[axis] = sizes[k]);
    context.set(k, context.dtype(0), shape);
  }
  context.same(sum, total, "the pieces together and the axis");
}

Values lower_split(LoweringContext& context) {
  const int64_t axis = checked_axis(context.integer("axis", 0), context.rank(0));
  Values pieces;
  for (Size begin = 0; pieces.size() < context.outputs.size(); begin += pieces.back().shape[axis])
    pieces.push_back(sliced(context[0], axis, begin, context.output_shape(pieces.size())[axis]));
  return pieces;
}

Values split_gradient(const Backprop& back) {
  Values pieces = back.dy;
  for (size_t k = 0; k < pieces.size(); ++k) {
    if (!pieces[k]) pieces[k] = expanded(like(back[0], 0), back.context.output_shape(k));
  }
  return {concatenated(pieces, checked_axis(back.context.integer("axis", 0), back[0].rank()))};
}

AxisEffect split_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart_if(input == 0 && place.axis != checked_axis(context.integer("axis", 0), context.rank(0)),
                  place);
}

constexpr Op kSplit[] = {{.name = "Split",
                          .inputs = {1, 2},
                          .infer = infer_split,
                          .lower = lower_split,
                          .along = split_along,
                          .attributes = "axis num_outputs",
                          .outputs = kAnyNumber,
                          .moves = 1,
                          .gradient = split_gradient}};

}  // namespace

Ops split_ops() { return kSplit; }

}  // namespace rondel::ops
