// Which inputs each output of a convolution or a pool reads, for any number of spatial axes.
//
// Outputs lie channels last. They are cut into bands that stay in cache, and within a band those whose
// windows overlap the input alike form a group, which shares one list of taps.
#pragma once

#include "plan/builder.h"

namespace rondel::plan {

struct WindowAxis {
  int64_t output;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t pad;  // before the first position
};

struct Sliding {
  std::vector<WindowAxis> axes;
  bool transposed = false;  // each input spreads over a window of outputs
};

class WindowTable {
 public:
  // x is [batch, channels, spatial axes...]. A tap takes `depth` channels, which are adjacent in memory; with
  // `joins_taps`, adjacent taps become one.
  WindowTable(const Value& x, const Sliding& sliding, int64_t channels, int64_t depth, bool joins_taps);

  int64_t bands() const { return std::ssize(band_starts_) - 1; }
  // The elements of the output that a band has.
  Range elements(int64_t band) const {
    return Range{band * band_size_, (band + 1) * band_size_}.below(size_);
  }
  // Multiply-adds for each channel of the output.
  double work() const { return work_; }

  // Calls body(pixels, taps) for each group.
  template <class Body>
  void for_each_group(int64_t band, const Body& body) const {
    for (size_t i = band_starts_[band]; i < band_starts_[band + 1]; ++i) {
      const auto& [pixels, taps] = groups_[i];
      body(std::span(pixels_).subspan(pixels.begin, pixels.size()),
           std::span(taps_).subspan(taps.begin, taps.size()));
    }
  }

 private:
  struct Group {
    Range pixels;
    Range taps;
  };

  std::vector<Pixel> pixels_;
  std::vector<Tap> taps_;
  std::vector<Group> groups_;
  std::vector<size_t> band_starts_{0};
  int64_t band_size_ = 0;
  int64_t size_ = 0;
  double work_ = 0;
};

// ---- In windows.cc. Each takes x [batch, channels, spatial axes...], and works in float32.

// `weights` is [groups, outputs of a group, inputs of a group, kernel axes...]. `bias` may be absent.
Value convolved(const Value& x, const Value& weights, const Value& bias, const Sliding& sliding);
// By add or maximum.
Value pooled(math::Function function, const Value& x, const Sliding& sliding);
// Where each maximum is, as an index into row-major x.
Value pooled_positions(const Value& x, const Sliding& sliding);

}  // namespace rondel::plan
