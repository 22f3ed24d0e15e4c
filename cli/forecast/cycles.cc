#include "forecast/cycles.h"

#include <algorithm>
#include <cmath>

namespace rondel::cli {
namespace {

// Calls visit(target, rise, features) for some windows of a part. The rise is from the mean of the history to
// the next value, and the features are the calendar's.
template <class Visitor>
void for_each_rise(const Parts& parts, const Forecaster& forecaster, Part part, const Visitor& visit) {
  const int64_t columns = forecaster.columns();
  for (const Window& window : sample_of(parts.windows(forecaster, part), 10'000)) {
    const Histories history(forecaster, parts.file, {&window, 1});
    for (int64_t target = 0; target < forecaster.targets; ++target) {
      double rise = actual_value(window, 0, target, columns) - history.last[target];
      const float* const x = history.x.data() + target;
      for (int64_t row = 0; row < forecaster.lookback; ++row)
        rise -= x[row * columns] / static_cast<double>(forecaster.lookback);
      if (!std::isnan(rise))
        visit(target, rise / parts.deviations(*window.series, part)[target], history.calendar.values());
    }
  }
}

// The share of the rises' variance in the validation part that the forecaster's calendar explains. Over whole
// cycles the sines and cosines are orthogonal, so each one's weight is its own regression.
double explained_share(const Parts& parts, const Forecaster& forecaster) {
  struct Sums {
    double products = 0;
    double squares = 1e-9;
    double weight() const { return products / squares; }
  };
  std::vector<Sums> means(forecaster.targets);
  std::vector<std::vector<Sums>> waves(forecaster.targets, std::vector<Sums>(forecaster.calendar_size()));
  for_each_rise(parts, forecaster, Part::training,
                [&](int64_t target, double rise, std::span<const float> features) {
                  means[target] = {means[target].products + rise, means[target].squares + 1};
                  for (size_t k = 0; k < features.size(); ++k)
                    waves[target][k] = {waves[target][k].products + rise * features[k],
                                        waves[target][k].squares + features[k] * features[k]};
                });
  double before = 0;
  double after = 0;
  for_each_rise(parts, forecaster, Part::validation,
                [&](int64_t target, double rise, std::span<const float> features) {
                  rise -= means[target].weight();
                  before += rise * rise;
                  for (size_t k = 0; k < features.size(); ++k)
                    rise -= waves[target][k].weight() * features[k];
                  after += rise * rise;
                });
  return before > 0 ? 1 - after / before : 0;
}

}  // namespace

std::vector<Cycle> useful_cycles(const Parts& parts, Forecaster forecaster) {
  const SeriesFile& file = parts.file;
  std::vector<Cycle> cycles;
  if (!file.style.is_calendar || file.ignores_gaps) return cycles;
  double span = 0;
  for (const Series& series : file.series)
    span =
        std::max(span, series.times[std::max<int64_t>(parts.bounds(series, Part::training).second - 1, 0)] -
                           series.times[0]);
  for (Cycle cycle : {Cycle{kSecondsInDay, 4}, {7 * kSecondsInDay, 3}, {365.2425 * kSecondsInDay, 4}}) {
    // The Nyquist limit: each period of a harmonic must span at least two steps.
    cycle.harmonics = static_cast<int64_t>(
        std::min(cycle.seconds / file.interval.seconds() / 1.99, static_cast<double>(cycle.harmonics)));
    forecaster.cycles = {cycle};
    if (cycle.harmonics > 0 && span >= 2 * cycle.seconds && explained_share(parts, forecaster) > 0.01)
      cycles.push_back(cycle);
  }
  return cycles;
}

}  // namespace rondel::cli
