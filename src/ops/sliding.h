// Reads the attributes that convolutions and pools share: strides, dilations and padding.
#pragma once

#include "ops/common.h"
#include "plan/convolution.h"

namespace rondel::ops {

// The geometry along one spatial axis, in sizes that may be symbolic.
struct SlidingAxis {
  Dim output;
  Dim kernel;
  int64_t stride;
  int64_t dilation;
  Dim before;  // the padding at each end
  Dim after;
  Dim phase = 0;  // as in ConvAxis
};

// Checks the node's attributes, and returns the geometry for each spatial axis of input 0.
std::vector<SlidingAxis> sliding_axes(InferenceContext& context, const Dims& kernel, bool transposed);
// The same for a convolution, whose kernel is that of the input `weights`.
std::vector<SlidingAxis> filter_axes(InferenceContext& context, size_t weights, bool transposed);
// Checks a convolution's inputs, and returns the shape of its output.
Dims convolved_shape(InferenceContext& context, size_t weights, size_t bias, bool transposed);
// Splits the first axis of x into [groups, size / groups].
Value in_groups(const Value& x, int64_t groups);
// The axis rule for input 0, for an op that keeps the batch and the channels apart.
AxisEffect sliding_along(InferenceContext& context, const std::vector<SlidingAxis>& axes,
                         const AxisPlace& place, bool transposed = false);
// The geometry for a lowering.
Sliding sliding_of(const std::vector<SlidingAxis>& axes, bool transposed);
// The output's shape: the batch, then `channels`, then the output size of each spatial axis.
Dims slid_shape(InferenceContext& context, const Dim& channels, const std::vector<SlidingAxis>& axes);

}  // namespace rondel::ops
