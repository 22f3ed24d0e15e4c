// Windows of history, as a forecaster takes them. Each is made from the series when it is needed, so memory
// does not grow with the lookback.
#pragma once

#include <span>

#include "forecast/forecaster.h"

namespace rondel::cli {

// The history before step `origin` of a series, and the forecast from there on.
struct Window {
  const Series* series;
  int64_t origin;
  int64_t end;  // steps from here on belong to another part, and do not count
};

// A batch of windows.
struct Histories {
  Histories(const Forecaster& forecaster, const SeriesFile& file, std::span<const Window> windows);

  // The inputs that this model has, of x, observed and calendar.
  NamedTensors inputs_for(const Model& model) const;

  // [windows, lookback, columns]: the differences from `last`, which are taken in float64. Missing values are
  // interpolated from those in the window.
  Tensor x;
  Tensor observed;                  // as x: 1 for a value that the file has, and otherwise 0
  Tensor calendar;                  // [windows, features], at the origin; zeros if the file has no dates
  std::vector<double> last;         // [windows, columns]: the last value in the window, or NaN if it has none
  std::vector<bool> stops_at_zero;  // [windows, targets]
};

// The value that a window's forecast is compared with; NaN if there is none.
double actual_value(const Window& window, int64_t ahead, int64_t column, int64_t columns);

// A model's forecasts for a batch, in the file's units.
class Forecasts {
 public:
  Forecasts(const Model& model, const Forecaster& forecaster, const Histories& histories);

  // Output 0 is the forecast itself, and the quantiles follow.
  double at(int64_t window, int64_t ahead, int64_t target, int64_t output = 0) const;
  // The same as the model gives it, which may be negative for a series that never is.
  double unclamped(int64_t window, int64_t ahead, int64_t target, int64_t output = 0) const;

 private:
  const Forecaster& forecaster_;
  const Histories& histories_;
  Tensor changes_;
  Tensor quantiles_;
};

// How many windows to run at once, so that a batch stays small however many columns there are.
int64_t windows_at_once(const Forecaster& forecaster);

// At most `most` of the windows, spread evenly over them but at no fixed stride, which could match a season.
std::vector<Window> sample_of(std::vector<Window> windows, int64_t most);

}  // namespace rondel::cli
