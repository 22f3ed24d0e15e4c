// Ops that keep the order of the elements: Reshape, Flatten, Squeeze and Unsqueeze.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_reshape(InferenceContext& context) {
  const Dims& from = context.shape(0);
  Dims to = context.sizes(1);
  if (to.size() > kMaxRank) fail("the shape has ", to.size(), " axes, the limit is ", kMaxRank);
  Dim* open = nullptr;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 0 && context.integer("allowzero", 0) == 0)
      to[axis] = from[checked_axis(axis, std::ssize(from))];
    if (to[axis] != -1) continue;
    if (open != nullptr) fail("the shape has -1 twice");
    open = &(to[axis] = 1);
  }
  if (open != nullptr) *open = product(from) / product(to);
  if (open == nullptr || product(to).is_number())
    context.same(product(from), product(to), "the numbers of elements");
  context.set(0, context.dtype(0), to);
}

void infer_flatten(InferenceContext& context) {
  const int64_t rank = context.rank(0);
  const int64_t axis =
      context.integer("axis", 1) == rank ? rank : checked_axis(context.integer("axis", 1), rank);
  context.set(0, context.dtype(0),
              {product(context.shape(0), 0, axis), product(context.shape(0), axis, rank)});
}

void infer_squeeze(InferenceContext& context) {
  const Axes axes = context.has(1) ? distinct_axes(context.integers(1), context.rank(0)) : Axes();
  Dims shape;
  for (int64_t axis = 0; axis < context.rank(0); ++axis) {
    const Dim& size = context.shape(0)[axis];
    if (axes.empty() && !size.is_number()) throw Unknown();
    const bool is_dropped = axes.empty() ? size == 1 : std::ranges::count(axes, axis) > 0;
    is_dropped ? void(context.same(size, 1, "the size of a squeezed axis and 1")) : shape.push_back(size);
  }
  context.set(0, context.dtype(0), shape);
}

void infer_unsqueeze(InferenceContext& context) {
  Axes axes = context.integers(1);
  Dims shape = context.shape(0);
  if (axes.size() > kMaxRank) fail("it adds ", axes.size(), " axes, the limit is ", kMaxRank);
  axes = checked_axes(axes, std::ssize(shape) + std::ssize(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  context.set(0, context.dtype(0), shape);
}

AxisEffect reshape_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0) return {context.inputs[input].sizes ? Reach::own : Reach::all};
  // The elements from one position to the next are the same before and after.
  const Dim stride = place.factor * product(context.shape(0), place.axis + 1, context.rank(0));
  const Dims& shape = *context.outputs[0].shape;
  for (int64_t axis = 0; stride != 0 && axis < std::ssize(shape); ++axis) {
    const Dim inner = product(shape, axis + 1, std::ssize(shape));
    if (inner == 0) break;
    const Dim factor = stride / inner;
    if (factor * inner != stride) continue;
    const Dim span = factor * place.size;
    return apart_if(shape[axis] / span * span == shape[axis], {axis, place.size, factor});
  }
  return {Reach::all};
}

constexpr Op reshaping(std::string_view name, Interval inputs, void (*infer)(InferenceContext&),
                       std::string_view attributes = {}) {
  return {.name = name,
          .inputs = inputs,
          .infer = infer,
          .lower = lower_as_reshape,
          .along = reshape_along,
          .attributes = attributes,
          .moves = 1,
          .size_inputs = 0b10,
          .gradient = reshape_gradient};
}

constexpr Op kReshape[] = {reshaping("Reshape", {2, 2}, infer_reshape, "allowzero"),
                           reshaping("Flatten", {1, 1}, infer_flatten, "axis"),
                           reshaping("Squeeze", {1, 2}, infer_squeeze),
                           reshaping("Unsqueeze", {2, 2}, infer_unsqueeze)};

}  // namespace

Ops reshape_ops() { return kReshape; }

}  // namespace rondel::ops
