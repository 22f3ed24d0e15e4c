// Helpers that the ops' files share. Each of those files ends in a function that returns its array of Op, and
// table.cc lists the files. docs/extending.md shows how to add one.
#pragma once

#include <algorithm>

#include "graph/op.h"

namespace rondel::ops {

using namespace graph;
using namespace plan;

using Ops = std::span<const Op>;

// The shape rule of an op whose output has the dtype and shape of its first input.
inline void infer_as_input(InferenceContext& context) { context.set(0, context.dtype(0), context.shape(0)); }

// An axis that lies at `place` in every output, and whose positions stay apart.
inline AxisEffect apart(const AxisPlace& place) { return {Reach::own, {place}}; }
inline AxisEffect apart_if(bool holds, const AxisPlace& place) {
  return holds ? apart(place) : AxisEffect{Reach::all};
}

// The axis rule of an op that works on each element of its broadcast inputs.
inline AxisEffect along_elements(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart(place.moved_to(place.axis + std::ssize(*context.outputs[0].shape) - context.rank(input)));
}

// The axis rule of an op that keeps no axis apart.
inline AxisEffect along_none(InferenceContext& /*context*/, size_t /*input*/, const AxisPlace& /*place*/) {
  return {Reach::all};
}

// begin, begin + 1, ..., end - 1
inline Axes axes_from(int64_t begin, int64_t end) {
  Axes axes = first_axes(end);
  axes.erase(axes.begin(), axes.begin() + begin);
  return axes;
}

// x in its working_type, so that an op of several steps does not round to half precision between them.
inline Value widened(const Value& x) { return cast_to(x, working_type(x.dtype)); }

// Requires an input to have exactly one element, unless it is left out.
inline void need_one_value(InferenceContext& context, size_t input) {
  if (context.has(input))
    context.same(product(context.shape(input)), 1, "the number of values in a scalar input and 1");
}

// The lowering of an op that only changes the shape.
inline Values lower_as_reshape(LoweringContext& context) {
  return {reshaped(context[0], context.output_shape())};
}

// The gradient rule of an op that only changes the shape.
inline Values reshape_gradient(const Backprop& back) { return {reshaped(back.dy[0], back[0].shape)}; }

// In gradient.cc: makes the op, called `name`, whose nodes run the gradient rule of `op`.
Op gradient_of(const Op& op, std::string_view name);
// In gradient.cc: a value of `spec` that is zero except for view(value), which holds `part`.
Value zeros_but(const Spec& spec, const std::function<Value(const Value&)>& view, const Value& part);

// In random.cc: the shape of an input that holds the random state. Throws unless the input is a seed and an
// offset, as uint64 [2].
Dims random_shape(InferenceContext& context, size_t input);

// The dtype that a text attribute names, or `otherwise` if it is left out.
inline DType dtype_attribute(const InferenceContext& context, std::string_view name, DType otherwise) {
  const DType dtype = context.has(name) ? parse_dtype(context.text(name)) : otherwise;
  if (!is_supported(dtype)) fail(name, " is ", to_string(dtype), ", which graphs do not have");
  return dtype;
}

// An op of one input that works on each element.
constexpr Op unary(std::string_view name, Values (*lower)(LoweringContext&), GradientRule gradient = nullptr,
                   std::string_view attributes = {}) {
  return {.name = name,
          .inputs = {1, 1},
          .infer = infer_as_input,
          .lower = lower,
          .along = along_elements,
          .attributes = attributes,
          .gradient = gradient};
}

// The gradient rule of an op whose derivative dy/dx is `formula`, in terms of x, y, zero and one.
#define RONDEL_SLOPE(formula)                                                                       \
  [](const Backprop& back) -> Values {                                                              \
    [[maybe_unused]] const Value &x = back[0], &y = back.y[0], zero = like(x, 0), one = like(x, 1); \
    return {back.dy[0] * (formula)};                                                                \
  }

// In pad.cc: the padding of a Pad node before each axis, and then its padding after each.
Dims pads_of(InferenceContext& context);
// In slice.cc: the axes that a Slice node cuts.
Axes cut_axes(InferenceContext& context);
// In rings.cc: the two ops that keep a stream's state, which no file may hold.
extern const Op kAppend;
extern const Op kRecall;

// In transcendental.cc: e^x - 1 and log(1 + x), accurate near zero.
Value exp_less_one(const Value& x);
Value log_of_one_plus(const Value& x);

// In matmul.cc: a [..., rows, depth] times b [..., depth, columns].
Value batched_matmul(Value a, Value b);
// In matmul.cc: the shape of MatMul's result, and its axis rule, for operands among the node's inputs.
Dims matmul_shape(InferenceContext& context, size_t a, size_t b);
AxisEffect matmul_effect(InferenceContext& context, size_t input, size_t other, const AxisPlace& place);

// A size as a scalar of x's dtype.
inline Value size_like(const Value& x, Size size) { return size_scalar(x.builder(), size, x.dtype); }

// 1 where a < b, and else 0.
inline Value is_less(const Value& a, const Value& b) { return map(Function::less, {a, b}); }

// In gather.cc: input 1 as checked indices into input 0, along the axis in the node's attribute `axis`.
Value checked_along_axis(LoweringContext& context);
// In gather.cc: for each element of the checked `indices`, a flat position in a row-major tensor of `shape`.
// Its coordinate along `axis` is the element's value, and the others are the element's own coordinates.
Value element_positions(const Value& indices, const Sizes& shape, int64_t axis);

}  // namespace rondel::ops
