// Im2col finds which inputs each output of a convolution or a pool reads. It does so from the strides while
// the step runs, so the input is never unfolded, and a plan stores nothing for each position.
//
// Outputs lie channels last. They are cut into bands that stay in cache. Within a band, the outputs whose
// windows overlap the input in the same way form a group, which shares one list of taps. Away from the
// borders a whole band is one group.
#pragma once

#include "plan/convolution.h"

namespace rondel::plan {

class Im2col {
 public:
  // x is [batch, channels, spatial axes...], and `channels` is the output's. A tap reads `depth` input
  // channels, which are adjacent in memory. With `joins_taps`, taps that are adjacent become one.
  Im2col(const Value& x, const Sliding& sliding, Size channels, Size depth, bool joins_taps);

  // Working memory for the lists of taps, which the step must have as an operand.
  static Value scratch_for(const Value& x, const Sliding& sliding);

  using GroupVisitor = std::function<void(std::span<const Pixel>, std::span<const Tap>)>;
  // Calls on_group(pixels, taps) for each group of this worker's bands, and on_band(elements) after each
  // band, with the interval of the output that it covers.
  void walk(const Frame& frame, Tap* scratch, const GroupVisitor& on_group,
            const std::function<void(Interval)>& on_band) const;

  // Calls on_group for each group of some rows of one image.
  void walk_rows(const Frame& frame, Tap* scratch, int64_t image, Interval rows,
                 const GroupVisitor& on_group) const;

 private:
  class Walk;

  template <class Number>
  struct Axis {
    Number input;
    Number output;
    Number kernel;
    Number pad;
    Number x_stride;       // from one position to the next, in x
    Number y_stride;       // the same in y
    Number weight_stride;  // from one tap to the next, in rows of the weights
    int64_t stride;
    int64_t dilation;
    // From one tap that meets the input to the next: how many taps, and how many positions of the input.
    int64_t tap_step;
    int64_t input_step;
  };

  std::vector<Axis<BoundSize>> axes_;  // any batch, as an axis with a kernel of 1, and then the spatial axes
  BoundSize channels_;
  BoundSize depth_;
  BoundSize pixels_;
  BoundSize most_taps_;
  BoundSize band_pixels_;
  BoundSize weights_;  // how many there are
  bool has_batch_axis_;
  bool is_transposed_;
  bool joins_taps_;
};

}  // namespace rondel::plan
