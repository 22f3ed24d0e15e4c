// Transpose, which is a view.
#include "ops/common.h"

namespace rondel::ops {
namespace {

Axes permutation(InferenceContext& context) {
  Axes order = context.list<int64_t>("perm");
  for (int64_t axis = context.rank(0) - 1; !context.has("perm") && axis >= 0; --axis) order.push_back(axis);
  context.shape(0, std::ssize(order));
  return checked_axes(order, context.rank(0));
}

Values transpose_gradient(const Backprop& back) {
  return {permuted(back.dy[0], inverse_of(permutation(back.context)))};
}

AxisEffect transpose_along(InferenceContext& context, size_t /*input*/, const AxisPlace& place) {
  return apart(place.moved_to(inverse_of(permutation(context))[place.axis]));
}

constexpr Op kTranspose[] = {
    {.name = "Transpose",
     .inputs = {1, 1},
     .infer =
         [](InferenceContext& context) {
           context.set(0, context.dtype(0), picked(context.shape(0), permutation(context)));
         },
     .lower = [](LoweringContext& context) -> Values { return {permuted(context[0], permutation(context))}; },
     .along = transpose_along,
     .attributes = "perm",
     .moves = 1,
     .gradient = transpose_gradient}};

}  // namespace

Ops transpose_ops() { return kTranspose; }

}  // namespace rondel::ops
