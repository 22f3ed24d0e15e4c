#include "audio/spectra.h"

#include <algorithm>
#include <numbers>

#include "support/text.h"

namespace rondel::cli {
namespace {

using Spectrum = std::vector<std::complex<double>>;

// The window function at a fraction of its length. It is periodic, as PyTorch's and librosa's are.
double taper_at(const std::string& kind, double fraction) {
  const double wave = std::cos(2 * std::numbers::pi * fraction);
  if (kind == "hamming") return 0.54 - 0.46 * wave;
  if (kind == "hann") return (1 - wave) / 2;
  if (kind == "sqrt-hann") return std::sqrt((1 - wave) / 2);
  return 1;
}

int64_t count_of(std::span<const int64_t> shape) { return TensorView{.shape = shape}.numel(); }

}  // namespace

Framer::Framer(const Framing& framing, const Shape& shape, std::span<const float> samples)
    : framing_(framing),
      shape_(shape),
      samples_(samples),
      bins_(framing.window / 2 + 1),
      fft_(framing.stft.empty() ? 1 : framing.window, false) {
  if (framing.stft.empty() && count_of(shape) != framing.window)
    fail("the window has ", framing.window, " samples, and the model takes ", shape_text(shape));
  if (!framing.stft.empty() && !is_spectrum(shape) && count_of(shape) != bins_)
    fail("the window gives ", bins_, " complex bins or magnitudes, and the model takes ", shape_text(shape));
  for (int64_t i = 0; i < framing.window; ++i)
    taper_.push_back(taper_at(framing.stft, static_cast<double>(i) / static_cast<double>(framing.window)));
}

// With an STFT, there are enough frames that the last sample lies before the middle of a window.
int64_t Framer::frames() const {
  const int64_t reach =
      framing_.stft.empty() || samples_.empty() ? 0 : framing_.context - framing_.window / 2 + framing_.hop;
  return (std::max<int64_t>(std::ssize(samples_) + reach, 0) + framing_.hop - 1) / framing_.hop;
}

int64_t Framer::overlapping_frames() const {
  if (!framing_.stft.empty() || samples_.empty()) return frames();  // spectra are divided by the windows' sum
  return (std::ssize(samples_) + framing_.context + framing_.hop - 1) / framing_.hop;
}

float Framer::sample(int64_t position) const {
  const auto size = std::ssize(samples_);
  if (position >= 0 && position < size) return samples_[position];
  if (framing_.stft.empty() || size < 2) return 0;
  const int64_t phase = std::abs(position) % (2 * size - 2);
  return samples_[phase < size ? phase : 2 * size - 2 - phase];
}

bool Framer::is_spectrum(std::span<const int64_t> shape) const { return count_of(shape) == 2 * bins_; }

std::pair<int64_t, int64_t> Framer::places(int64_t bin, std::span<const int64_t> shape) const {
  return std::ranges::find(shape, 2) < std::ranges::find(shape, bins_) ? std::pair(bin, bins_ + bin)
                                                                       : std::pair(2 * bin, 2 * bin + 1);
}

void Framer::cut(int64_t index, std::span<float> frame) const {
  const int64_t first = index * framing_.hop - framing_.context;
  if (framing_.stft.empty()) {
    for (int64_t i = 0; i < framing_.window; ++i) frame[i] = sample(first + i);
    return;
  }
  Spectrum wave(framing_.window);
  Spectrum spectrum(framing_.window);
  for (int64_t i = 0; i < framing_.window; ++i) wave[i] = taper_[i] * sample(first + i);
  fft_.transform(wave.data(), spectrum.data());
  for (int64_t bin = 0; bin < bins_; ++bin) {
    if (!is_spectrum(shape_)) {
      frame[bin] = static_cast<float>(std::abs(spectrum[bin]));
      continue;
    }
    const auto [real, imaginary] = places(bin, shape_);
    frame[real] = static_cast<float>(spectrum[bin].real());
    frame[imaginary] = static_cast<float>(spectrum[bin].imag());
  }
}

std::vector<float> Framer::joined_clip(const Tensor& outputs) const {
  const std::span<const int64_t> shape = std::span(outputs.shape()).subspan(1);
  const int64_t count = count_of(shape);
  const int64_t window = framing_.window;
  if (framing_.stft.empty() ? count != framing_.hop && count != window : !is_spectrum(shape)) {
    fail("it is ", shape_text(shape), " a frame, which is not audio: expected ",
         framing_.stft.empty() ? joined(framing_.hop, " or ", window, " samples")
                               : joined(bins_, " complex bins"));
  }
  if (framing_.stft.ends_with("hann") && 4 * framing_.hop > 3 * window)
    fail("frames of this window need a hop of at most ", 3 * window / 4, " to be joined again");
  std::vector<float> clip(samples_.size());
  std::vector<float> weights(framing_.stft.empty() ? 0 : clip.size());
  Spectrum mirrored(window);
  Spectrum wave(window);
  for (int64_t index = 0; index < outputs.shape()[0]; ++index) {
    const float* const frame = outputs.data() + index * count;
    if (!framing_.stft.empty()) {
      // The inverse transform is the forward one of the conjugate.
      for (int64_t bin = 0; bin < bins_; ++bin) {
        const auto [real, imaginary] = places(bin, shape);
        mirrored[(window - bin) % window] = {frame[real], frame[imaginary]};
        mirrored[bin] = {frame[real], -frame[imaginary]};
      }
      fft_.transform(mirrored.data(), wave.data());
    }
    // An output of one hop of samples stands for the newest samples of its window.
    const int64_t length = framing_.stft.empty() ? count : window;
    const int64_t first = index * framing_.hop - framing_.context + window - length;
    for (int64_t i = std::max<int64_t>(0, -first); i < length && first + i < std::ssize(clip); ++i) {
      clip[first + i] += framing_.stft.empty()
                             ? frame[i]
                             : static_cast<float>(wave[i].real() * taper_[i] / static_cast<double>(window));
      if (!weights.empty()) weights[first + i] += static_cast<float>(taper_[i] * taper_[i]);
    }
  }
  for (size_t i = 0; i < weights.size(); ++i) clip[i] = weights[i] > 1e-10F ? clip[i] / weights[i] : 0;
  return clip;
}

}  // namespace rondel::cli
