// What the ops' files share. Each file ends in an array of Op, which table.cc lists.
#pragma once

#include <algorithm>

#include "graph/op.h"

namespace rondel::ops {

using namespace graph;
using namespace plan;

using Ops = std::span<const Op>;

inline void infer_as_input(Site& site) { site.set(0, site.dtype(0), site.shape(0)); }

inline Axes axes_from(int64_t begin, int64_t end) {
  Axes axes = first_axes(end);
  axes.erase(axes.begin(), axes.begin() + begin);
  return axes;
}

// Half-precision floats as float32, for an op of several steps.
inline Value widened(const Value& x) { return cast_to(x, working_type(x.dtype)); }

// The one number in an input.
inline void need_one_value(Site& site, size_t input) {
  if (site.has(input))
    site.same(product(site.shape(input)), 1, "the number of values in a scalar input and 1");
}

// The lowering of an op that only changes the shape.
inline Values lower_as_reshape(Lowering& site) { return {reshaped(site[0], site.output_shape())}; }

// And its gradient.
inline Values reshape_gradient(const Backprop& back) { return {reshaped(back.dy[0], back[0].shape)}; }

// In gradient.cc: the op for the gradient of `op`; and zeros with `part` at a view of them.
Op gradient_of(const Op& op, std::string_view name);
Value zeros_but(const Spec& spec, const std::function<Value(const Value&)>& view, const Value& part);

// In random.cc: throws unless the input is a seed and an offset.
Dims random_shape(Site& site, size_t input);

// 1 where a < b, and else 0.
inline Value is_less(const Value& a, const Value& b) { return map(Function::less, {a, b}); }

// Positions in a row-major tensor of `shape`: the indices along `axis`, and their own along the others.
Value element_positions(const Value& indices, const Shape& shape, int64_t axis);

}  // namespace rondel::ops
