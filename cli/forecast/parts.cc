#include "forecast/parts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/text.h"

namespace rondel::cli {
namespace {

struct Spread {
  double mean;
  double deviation;
};

// Of one column, over a range of steps. Both are 0 if it has no values there.
Spread spread_of(const Series& series, int64_t column, int64_t columns, std::pair<int64_t, int64_t> steps) {
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (int64_t step = steps.first; step < steps.second; ++step) {
    const double value = series.values[step * columns + column];
    if (std::isnan(value)) continue;
    const double before = std::exchange(mean, mean + (value - mean) / ++count);
    squares += (value - before) * (value - mean);
  }
  return {mean, count > 0 ? std::sqrt(squares / count) : 0};
}

// The factor, from 1 to 100, by which the validation part widens a series or moves it. `widened` is the
// deviation of both parts together.
double drift_of(const Spread& training, const Spread& validation, double widened) {
  const double shift = validation.mean - training.mean;
  const double reach = std::max(widened, std::sqrt(training.deviation * training.deviation + shift * shift));
  return reach > training.deviation ? reach / std::max(training.deviation, reach / 100) : 1;
}

}  // namespace

Parts::Parts(const SeriesFile& of, const std::vector<double>& split)
    : file(of), is_in_steps_(!split.empty() && split[0] >= 1) {
  const auto is_size = [&](double size) {
    return size > 0 && size < 1e15 && (!is_in_steps_ || size == std::floor(size));
  };
  if (split.size() == 3) std::partial_sum(split.begin(), split.end(), edges_.begin() + 1);
  if (split.size() != 3 || !std::ranges::all_of(split, is_size) || (!is_in_steps_ && edges_[3] > 1 + 1e-9))
    fail("--split takes the sizes of three parts: shares, as in 0.7,0.1,0.2, or numbers of steps");
  const int64_t columns = std::ssize(file.names);
  constexpr double most_growth = 2;  // a steady trend stays within this
  for (const Series& series : file.series) {
    auto& of_parts = deviations_.emplace_back();
    for (int64_t column = 0; column < columns; ++column) {
      const auto spread = [&](std::pair<int64_t, int64_t> steps) {
        return spread_of(series, column, columns, steps);
      };
      std::array<double, 3> so_far{};
      double unit = 0;
      for (size_t part = 0; part < so_far.size(); ++part) {
        so_far[part] = spread({0, bounds(series, static_cast<Part>(part)).second}).deviation;
        if (so_far[part] > most_growth * unit) unit = so_far[part];
        of_parts[part].push_back(unit > 0 ? unit : 1);
      }
      if (column < file.targets)
        drifts_.push_back(drift_of(spread(bounds(series, Part::training)),
                                   spread(bounds(series, Part::validation)), so_far[1]));
    }
  }
  std::vector<double> sorted = drifts_;
  std::ranges::sort(sorted);
  usual_drift_ = sorted[(sorted.size() - 1) / 2];
}

double Parts::validation_weight(const Series& series, int64_t target) const {
  constexpr double margin = 1.2;
  const double drift = drifts_[(&series - file.series.data()) * file.targets + target];
  const double ratio = std::min(margin * usual_drift_ / drift, 1.0);
  // The eighth power, as a series' errors grow far faster than its drift.
  const double fourth = (ratio * ratio) * (ratio * ratio);
  return fourth * fourth;
}

std::pair<int64_t, int64_t> Parts::bounds(const Series& series, Part part) const {
  const auto step_at = [&](double edge) {
    const double step = is_in_steps_ ? edge : edge * static_cast<double>(series.steps()) + 1e-6;
    return std::min(static_cast<int64_t>(step), series.steps());
  };
  return {step_at(edges_[static_cast<size_t>(part)]), step_at(edges_[static_cast<size_t>(part) + 1])};
}

int64_t Parts::steps(Part part) const {
  int64_t steps = 0;
  for (const Series& series : file.series) steps += bounds(series, part).second - bounds(series, part).first;
  return steps;
}

std::vector<Window> Parts::windows(const Forecaster& forecaster, Part part) const {
  std::vector<Window> windows;
  for (const Series& series : file.series) {
    std::vector<int64_t> known{0};  // before each step, how many have a value of some target
    for (int64_t step = 0; step < series.steps(); ++step) {
      const auto row = std::span(series.values).subspan(step * forecaster.columns(), forecaster.targets);
      known.push_back(known.back() +
                      (std::ranges::all_of(row, [](double value) { return std::isnan(value); }) ? 0 : 1));
    }
    const auto [begin, end] = bounds(series, part);
    int64_t first = std::max(begin, forecaster.lookback);
    int64_t last = end - forecaster.horizon;
    // Among several series, a short one takes part with what history and future it has.
    if (first > last && file.series.size() > 1) {
      first = part == Part::training ? (end + 1) / 2 : begin;
      last = std::max(first, last);
    }
    for (int64_t origin = first; origin <= last; ++origin) {
      if (known[std::max<int64_t>(origin - forecaster.lookback, 0)] < known[origin] &&
          known[origin] < known[std::min(origin + forecaster.horizon, end)])
        windows.push_back({&series, origin, end});
    }
  }
  return windows;
}

}  // namespace rondel::cli
