// Converting between a clip and the frames that a model takes and gives: samples, or short-time spectra.
#pragma once

#include <kissfft.hh>
#include <span>
#include <vector>

#include "rondel/model.h"

namespace rondel::cli {

// Cuts one clip into frames, and joins a model's output frames into a clip by overlap-add.
class Framer {
 public:
  // `shape` is that of the model's input.
  Framer(const Framing& framing, const Shape& shape, std::span<const float> samples);

  // The number of frames in the clip: one for each hop.
  int64_t frames() const;
  // As frames(), plus those past the clip's end whose windows still overlap it.
  int64_t overlapping_frames() const;
  // Writes frame `index` as the model takes it: samples, magnitudes or complex bins.
  void cut(int64_t index, std::span<float> frame) const;
  // A clip as long as the one that was cut, from the model's outputs [overlapping_frames, ...].
  std::vector<float> joined_clip(const Tensor& outputs) const;

 private:
  // The sample at any position. Outside the clip it is zero, or the clip's reflection for an STFT.
  float sample(int64_t position) const;
  // Where the real and the imaginary part of a bin lie in a frame.
  std::pair<int64_t, int64_t> places(int64_t bin, std::span<const int64_t> shape) const;
  // Whether a frame of this shape holds complex bins, as pairs of numbers.
  bool is_spectrum(std::span<const int64_t> shape) const;

  Framing framing_;
  Shape shape_;
  std::span<const float> samples_;
  int64_t bins_;
  std::vector<double> taper_;
  kissfft<double> fft_;
};

}  // namespace rondel::cli
