#include "forecast/parts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/text.h"

namespace rondel::cli {
namespace {

// Of one column, over the first steps. 0 if it has no values there.
double deviation_of(const Series& series, int64_t column, int64_t columns, int64_t steps) {
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (int64_t step = 0; step < steps; ++step) {
    const double value = series.values[step * columns + column];
    if (std::isnan(value)) continue;
    const double before = std::exchange(mean, mean + (value - mean) / ++count);
    squares += (value - before) * (value - mean);
  }
  return count > 0 ? std::sqrt(squares / count) : 0;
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
      double unit = 0;
      for (size_t part = 0; part < of_parts.size(); ++part) {
        const double so_far =
            deviation_of(series, column, columns, bounds(series, static_cast<Part>(part)).second);
        if (so_far > most_growth * unit) unit = so_far;
        of_parts[part].push_back(unit > 0 ? unit : 1);
      }
    }
  }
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
