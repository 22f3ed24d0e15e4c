// Files that were exported at one size. Their Reshape nodes have that size among their constants, so to run
// at another, each needs to know where the size lies in its output.
#pragma once

#include "graph/inference.h"

namespace rondel::causal {

// Empty unless every size is a number.
std::optional<Shape> fixed_shape_of(const graph::ValueInfo& info);

// The axis of `shape` that holds `size` positions, which `outer` others lie outside of.
std::optional<int64_t> axis_holding(const Shape& shape, int64_t outer, int64_t size, bool prefers_last);

}  // namespace rondel::causal
