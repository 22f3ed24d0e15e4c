// The ops that keep the state of a graph that has been converted for streaming.
//
// A ring is an input that the plan writes: frames along its first axis, of which the stream keeps the older
// ones from earlier steps, and leaves room at the end for this step's. It holds half precision as float32,
// which is how such values pass between ops.
//
// For a narrow convolution the frames are along the last axis instead. Each row of the ring is then longer
// than its frames, so the step is told where they end.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// Append(ring, frames, window) writes the frames at the end of the ring, or up to window[2], and returns
// window[1] of the ring's frames from window[0] on.
void infer_append(InferenceContext& context) {
  Dims shape = context.shape(1);
  shape[context.integer("axis", 0)] = context.sizes(2)[1];
  context.set(0, context.dtype(1), shape);
}

Values lower_append(LoweringContext& context) {
  const Value& ring = context[0];
  const int64_t axis = context.integer("axis", 0);
  const Dims window = context.sizes(2);
  const Size count = context[1].shape[axis];
  copy_into(sliced(ring, axis, (axis == 0 ? ring.shape[0] : window[2].number()) - count, count), context[1]);
  return {sliced(ring, axis, window[0].number(), context.output_shape()[axis])};
}

// Recall(ring, initial) returns the one frame that the last step appended, or at the first step `initial`.
void infer_recall(InferenceContext& context) {
  context.set(0, context.dtype(1), {context.shape(0).begin() + 1, context.shape(0).end()});
}

Values lower_recall(LoweringContext& context) {
  return {context[0].shape[0] == 1 ? context[1] : selected(context[0], 0, 0)};
}

AxisEffect append_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return input == 0 ? AxisEffect{Reach::own} : apart_if(place.axis != context.integer("axis", 0), place);
}

AxisEffect recall_along(InferenceContext& /*context*/, size_t input, const AxisPlace& place) {
  return apart(place.moved_to(place.axis - (input == 0 ? 1 : 0)));
}

}  // namespace

const Op kAppend{.name = "rondel.Append",
                 .inputs = {3, 3},
                 .infer = infer_append,
                 .lower = lower_append,
                 .along = append_along,
                 .is_costly = true,
                 .is_always_kept = true};
const Op kRecall{.name = "rondel.Recall",
                 .inputs = {2, 2},
                 .infer = infer_recall,
                 .lower = lower_recall,
                 .along = recall_along,
                 .is_costly = true};

}  // namespace rondel::ops
