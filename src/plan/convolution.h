// Convolutions and pools in float32, for any number of spatial axes. x is [batch, channels, spatial axes...].
#pragma once

#include "plan/builder.h"

namespace rondel::plan {

// The geometry of a convolution or a pool along one spatial axis.
struct ConvAxis {
  Size output;  // the size of the output
  Size kernel;
  int64_t stride;
  int64_t dilation;
  Size pad;  // before the first position
  // How many outputs come before the first, modulo twice the dilation, where a stream computes a block of
  // them.
  Size phase = 0;

  // The positions from the start of the first window to the end of the last, padding included.
  Size reach() const { return (output - 1) * stride + (kernel - 1) * dilation + 1; }
};

// How a window slides over all the spatial axes.
struct Sliding {
  std::vector<ConvAxis> axes;
  bool transposed = false;  // each input spreads over a window of outputs
};

// `weights` is [groups, outputs of a group, inputs of a group, kernel axes...]. `bias` may be absent.
Value convolved(const Value& x, const Value& weights, const Value& bias, const Sliding& sliding);
// The sum or the maximum of each window: `function` is add or maximum.
Value pooled(math::Function function, const Value& x, const Sliding& sliding);
// The position of each window's maximum, as an index into row-major x.
Value pooled_positions(const Value& x, const Sliding& sliding);

// Whether a convolution along one axis, with one group and no stride, has so few channels that it runs with
// time along the vector lanes, if its input has time innermost.
inline bool is_narrow(int64_t inputs, int64_t outputs) { return inputs <= 32 && outputs <= 32; }
// In narrow_convolution.cc, for `convolved`: `length` outputs, with no padding. `weights` is [outputs,
// inputs, kernel].
Value convolved_narrow(const Value& x, const Value& weights, const Value& bias, Size length,
                       int64_t dilation);

// In winograd.cc, for `convolved`. The choice rounds differently, so it depends on the layer alone, and never
// on the input's size. x and y have their channels last.
bool suits_winograd(const Value& weights, const Sliding& sliding);
void convolve_by_winograd(const Value& y, const Value& x, const Value& weights, const Value& bias,
                          const Sliding& sliding);

}  // namespace rondel::plan
