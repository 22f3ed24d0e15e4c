#include "forecast/windows.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/text.h"

namespace rondel::cli {
namespace {

// Fills one column of one window's x and observed, whose rows are `columns` apart. Returns the last value.
double fill_column(const Window& window, int64_t lookback, int64_t column, int64_t columns, float* x,
                   float* observed) {
  const auto value_at = [&](int64_t row) {
    const int64_t step = window.origin - lookback + row;
    return step < 0 ? double{NAN} : window.series->values[step * columns + column];
  };
  double last = NAN;
  int64_t later = lookback;  // the nearest later row that has a value
  for (int64_t row = lookback - 1; row >= 0; --row) {
    const double value = value_at(row);
    if (std::isnan(value)) continue;
    if (later == lookback) last = value;
    x[row * columns] = static_cast<float>(value - last);
    observed[row * columns] = 1;
    for (int64_t between = row + 1; between < later && later < lookback; ++between)
      x[between * columns] = std::lerp(x[row * columns], x[later * columns],
                                       static_cast<float>(between - row) / static_cast<float>(later - row));
    later = row;
  }
  for (int64_t row = 0; row < later && later < lookback; ++row) x[row * columns] = x[later * columns];
  return last;
}

}  // namespace

Histories::Histories(const Forecaster& forecaster, const SeriesFile& file, std::span<const Window> windows)
    : x(Tensor::zeros({std::ssize(windows), forecaster.lookback, forecaster.columns()})),
      observed(Tensor::zeros(x.shape())),
      calendar(Tensor::zeros({std::ssize(windows), forecaster.calendar_size()})) {
  const int64_t columns = forecaster.columns();
  float* features = calendar.data();
  for (int64_t start = 0; const Window& window : windows) {
    for (int64_t column = 0; column < columns; ++column)
      last.push_back(fill_column(window, forecaster.lookback, column, columns, x.data() + start + column,
                                 observed.data() + start + column));
    for (int64_t target = 0; target < forecaster.targets; ++target)
      stops_at_zero.push_back(forecaster.stops_at_zero(*window.series, target));
    start += forecaster.lookback * columns;
    if (!file.style.is_calendar) continue;
    const double time = window.series->times[window.origin - 1];
    for (const Cycle& cycle : forecaster.cycles) {
      for (int64_t harmonic = 1; harmonic <= cycle.harmonics; ++harmonic) {
        const double angle = 2 * std::numbers::pi *
                             std::fmod(time * static_cast<double>(harmonic), cycle.seconds) / cycle.seconds;
        // Rounded coarsely, so that the last bits of the system's sine cannot reach the model.
        for (const double wave : {std::sin(angle), std::cos(angle)})
          *features++ = static_cast<float>(std::lround(wave * 1024)) / 1024;
      }
    }
  }
}

NamedTensors Histories::inputs_for(const Model& model) const {
  NamedTensors inputs{{"x", x}, {"observed", observed}, {"calendar", calendar}};
  std::erase_if(inputs, [&](const auto& input) {
    return std::ranges::count(model.inputs(), input.first, &Port::name) == 0;
  });
  return inputs;
}

double actual_value(const Window& window, int64_t ahead, int64_t column, int64_t columns) {
  const int64_t step = window.origin + ahead;
  return step < window.end ? window.series->values[step * columns + column] : NAN;
}

Forecasts::Forecasts(const Model& model, const Forecaster& forecaster, const Histories& histories)
    : forecaster_(forecaster), histories_(histories) {
  NamedTensors outputs = model.run(histories.inputs_for(model));
  changes_ = outputs["y"];
  quantiles_ = outputs["quantiles"];
  const int64_t count = histories.x.shape()[0] * forecaster.horizon * forecaster.targets;
  const auto size_of = [](const Tensor& tensor) { return tensor.defined() ? tensor.numel() : 0; };
  if (size_of(changes_) != count || size_of(quantiles_) != count * std::ssize(forecaster.quantiles))
    fail("the forecaster's outputs do not match its settings");
}

double Forecasts::at(int64_t window, int64_t ahead, int64_t target, int64_t output) const {
  const double value = unclamped(window, ahead, target, output);
  return value < 0 && histories_.stops_at_zero[window * forecaster_.targets + target] ? 0 : value;
}

double Forecasts::unclamped(int64_t window, int64_t ahead, int64_t target, int64_t output) const {
  const int64_t index = (window * forecaster_.horizon + ahead) * forecaster_.targets + target;
  return histories_.last[window * forecaster_.columns() + target] +
         (output == 0 ? changes_.data()[index]
                      : quantiles_.data()[index * std::ssize(forecaster_.quantiles) + output - 1]);
}

int64_t windows_at_once(const Forecaster& forecaster) {
  return std::max<int64_t>(512 / forecaster.columns(), 4);
}

std::vector<Window> sample_of(std::vector<Window> windows, int64_t most) {
  const int64_t count = std::ssize(windows);
  if (count <= most) return windows;
  std::vector<Window> sample(most);
  for (int64_t k = 0; k < most; ++k) {
    const double within = std::fmod(static_cast<double>(k) * std::numbers::phi, 1);
    const int64_t first = k * count / most;
    const int64_t length = (k + 1) * count / most - first;
    sample[k] = windows[first + static_cast<int64_t>(within * static_cast<double>(length))];
  }
  return sample;
}

}  // namespace rondel::cli
