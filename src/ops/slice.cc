// Slice, which is a view.
#include "ops/common.h"

namespace rondel::ops {
namespace {

constexpr int64_t kFar = std::numeric_limits<int32_t>::max();  // how exporters say "the end"

struct Cut {
  int64_t axis;
  Dim begin;
  Dim count;
  int64_t step;
};

// An index from either end of an axis, brought into [least, size + beyond].
Dim position_in(const Dim& size, const Dim& index, int64_t least, int64_t beyond) {
  const Dim most = size + beyond;
  if (index.is_number()) {
    const bool is_far = index.number() >= kFar || index.number() <= -kFar;
    if (is_far && (!size.is_number() || size.number() < kFar)) return index.number() > 0 ? most : least;
    if (index.number() >= 0) return min(index, most);
  } else if (min(index, 0) == 0) {
    return min(index, most);
  } else if (max(index, 0) != 0) {
    return Dim::unknown();
  }
  return min(max(size + index, least), most);
}

std::vector<Cut> cuts_of(InferenceContext& context) {
  const Dims starts = context.sizes(1);
  const Dims ends = context.sizes(2);
  const Axes axes = cut_axes(context);
  const std::vector<int64_t> steps =
      context.has(4) ? context.integers(4) : std::vector<int64_t>(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
    fail("starts, ends, axes and steps differ in length");
  std::vector<Cut> cuts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& size = context.shape(0)[axes[i]];
    const int64_t step = std::clamp<int64_t>(steps[i], -(int64_t{1} << 60), int64_t{1} << 60);
    if (step == 0) fail("a step is 0");
    const int64_t back = step < 0 ? -1 : 0;
    const Dim begin = position_in(size, starts[i], 0, back);
    // As in ONNX Runtime, the largest integer means whichever end the step leads to.
    const bool is_open = ends[i] == kFar || ends[i] == std::numeric_limits<int64_t>::max();
    const Dim end = step < 0 && is_open ? -1 : position_in(size, ends[i], back, back);
    const Dim span = max(step < 0 ? begin - end : end - begin, 0);
    cuts.push_back({axes[i], begin, (span + (std::abs(step) - 1)) / std::abs(step), step});
  }
  return cuts;
}

void infer_slice(InferenceContext& context) {
  Dims shape = context.shape(0);
  // If the bounds turn out not to be known, the other axes still are.
  for (const int64_t axis : cut_axes(context)) shape[axis] = Dim::unknown();
  try {
    for (const Cut& cut : cuts_of(context)) shape[cut.axis] = cut.count;
  } catch (const graph::Unknown&) {
    // The sizes stay unknown.
  }
  context.set(0, context.dtype(0), shape);
}

Value cut_from(InferenceContext& context, Value x) {
  for (const Cut& cut : cuts_of(context))
    x = sliced(x, cut.axis, cut.begin.number(), cut.count.number(), cut.step);
  return x;
}

Values lower_slice(LoweringContext& context) { return {cut_from(context, context[0])}; }

Values slice_gradient(const Backprop& back) {
  return {zeros_but(
      back[0].spec(), [&](const Value& whole) { return cut_from(back.context, whole); }, back.dy[0])};
}

AxisEffect slice_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0) return {context.inputs[input].sizes ? Reach::own : Reach::all};
  if (std::ranges::count(cut_axes(context), place.axis) == 0) return apart(place);
  for (const Cut& cut : cuts_of(context)) {
    if (cut.axis == place.axis && (cut.step != 1 || cut.count != context.shape(0)[cut.axis]))
      return {cut.step > 0 ? Reach::window : Reach::all, {place}};
  }
  return apart(place);
}

constexpr Op kSlice[] = {{.name = "Slice",
                          .inputs = {3, 5},
                          .infer = infer_slice,
                          .lower = lower_slice,
                          .along = slice_along,
                          .moves = 1,
                          .size_inputs = 0b100,
                          .gradient = slice_gradient}};

}  // namespace

Axes cut_axes(InferenceContext& context) {
  return checked_axes(context.has(3) ? context.integers(3) : first_axes(std::ssize(context.sizes(1))),
                      context.rank(0));
}

Ops slice_ops() { return kSlice; }

}  // namespace rondel::ops
