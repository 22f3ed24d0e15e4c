#include "runtime/spectra.h"

#include <cmath>

#include "ops/network_builder.h"
#include "runtime/model_data.h"

namespace rondel {
namespace {

std::vector<float> taper_of(const Framing& framing) {
  std::vector<float> taper;
  for (int64_t i = 0; i < framing.window; ++i) {
    const double wave =
        math::sincos_of_turns(static_cast<double>(i) / static_cast<double>(framing.window)).cos;
    double value = (1 - wave) / 2;
    if (framing.stft == "hamming") value = 0.54 - 0.46 * wave;
    if (framing.stft == "sqrt-hann") value = std::sqrt(value);
    taper.push_back(framing.stft == "rectangular" ? 1 : static_cast<float>(value));
  }
  return taper;
}

Model transform(const Shape& shape, const std::vector<float>& taper, bool is_inverse) {
  ops::NetworkBuilder make;
  const graph::ValueId x = make.input({"x", DType::float32, {{shape.begin(), shape.end()}}});
  const graph::ValueId window = make.constant(Tensor::borrow(taper.data(), {std::ssize(taper), 1}).clone());
  const graph::ValueId y =
      make("DFT", {is_inverse ? x : make("Mul", {x, window}), make.integers({std::ssize(taper)})},
           {{"onesided", int64_t{1}}, {"inverse", int64_t{is_inverse}}});
  make.output("y", is_inverse ? make("Mul", {y, window}) : y);
  return ModelData::make(std::move(make.network), {.threads = 1}, std::make_shared<plan::WeightCache>());
}

}  // namespace

Spectra::Spectra(const Framing& framing)
    : bins_(bins_of(framing)),
      taper_(taper_of(framing)),
      samples_shape_{framing.window, 1},
      pairs_shape_{bins_, 2},
      pairs_(2 * bins_),
      forward_(transform(samples_shape_, taper_, false)),
      inverse_(transform(pairs_shape_, taper_, true)) {}

bool Spectra::has_planes(std::span<const int64_t> shape) const {
  return std::ranges::find(shape, 2) < std::ranges::find(shape, bins_);
}

void Spectra::analyse(const float* samples, std::span<const int64_t> shape, float* spectrum) {
  const TensorView window{samples, DType::float32, samples_shape_};
  const std::span<const float> pairs = forward_.step({&window, 1})[0].values();
  if (plan::product_of(shape) == bins_) {
    for (int64_t bin = 0; bin < bins_; ++bin) {
      const double real = pairs[2 * bin];
      const double imaginary = pairs[2 * bin + 1];
      spectrum[bin] = static_cast<float>(std::sqrt(real * real + imaginary * imaginary));
    }
  } else if (has_planes(shape)) {
    for (int64_t i = 0; i < 2 * bins_; ++i) spectrum[i % 2 * bins_ + i / 2] = pairs[i];
  } else {
    std::ranges::copy(pairs, spectrum);
  }
}

std::span<const float> Spectra::synthesise(const float* spectrum, std::span<const int64_t> shape) {
  if (has_planes(shape)) {
    for (int64_t i = 0; i < 2 * bins_; ++i) pairs_[i] = spectrum[i % 2 * bins_ + i / 2];
    spectrum = pairs_.data();
  }
  const TensorView bins{spectrum, DType::float32, pairs_shape_};
  return inverse_.step({&bins, 1})[0].values();
}

}  // namespace rondel
