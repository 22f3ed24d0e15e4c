// The attributes that convolutions and pools share.
#pragma once

#include "ops/common.h"
#include "plan/window_table.h"

namespace rondel::ops {

struct SlidingAxis {
  Dim output;
  Dim kernel;
  int64_t stride;
  int64_t dilation;
  Dim before;  // pads
  Dim after;
};

// For each spatial axis of input 0.
std::vector<SlidingAxis> sliding_axes(Site& site, const Dims& kernel, bool transposed);
Sliding sliding_of(const std::vector<SlidingAxis>& axes, bool transposed);
// The batch, then `channels`, then the outputs.
Dims slid_shape(Site& site, const Dim& channels, const std::vector<SlidingAxis>& axes);

}  // namespace rondel::ops
