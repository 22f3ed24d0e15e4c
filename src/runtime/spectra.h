// Spectra converts between a window of samples and its short-time spectrum, as a model takes and gives it.
// The transforms are small models themselves, so they give the same bits everywhere and allocate nothing.
#pragma once

#include "rondel/stream.h"

namespace rondel {

class Spectra {
 public:
  explicit Spectra(const Framing& framing);

  static int64_t bins_of(const Framing& framing) { return framing.window / 2 + 1; }
  int64_t bins() const { return bins_; }
  // The window function. It is periodic, as PyTorch's and librosa's are.
  std::span<const float> taper() const { return taper_; }

  // Writes the spectrum of `samples` times the taper in the layout of `shape`: complex bins, or magnitudes if
  // it has room for one value a bin.
  void analyse(const float* samples, std::span<const int64_t> shape, float* spectrum);
  // The samples of a complex spectrum, times the taper. They last until the next call.
  std::span<const float> synthesise(const float* spectrum, std::span<const int64_t> shape);

 private:
  // Whether all the real parts come before all the imaginary ones.
  bool has_planes(std::span<const int64_t> shape) const;

  int64_t bins_;
  std::vector<float> taper_;
  Shape samples_shape_;
  Shape pairs_shape_;
  std::vector<float> pairs_;
  Stream forward_;
  Stream inverse_;
};

}  // namespace rondel
