#include "csv/grid.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "csv/dates.h"

namespace rondel::cli {
namespace {

constexpr double kJitter = 0.3;  // the share of a step by which a clock may be early or late

// Whether the latest row comes about a year or 100 steps after any other, and over twice `other_gap` steps.
bool stands_apart(const std::vector<std::vector<double>>& times, const Interval& interval, double other_gap) {
  double latest = -std::numeric_limits<double>::infinity();
  double before = latest;
  for (const std::vector<double>& series : times) {
    for (const double time : series) {
      before = std::max(before, std::min(time, latest));
      latest = std::max(latest, time);
    }
  }
  if (std::isinf(before)) return false;
  const double gap = interval.steps_between(before, latest);
  return gap > 2 * other_gap + 1 && (gap > 100 || gap * interval.seconds() > 350 * kSecondsInDay);
}

}  // namespace

GridFit::GridFit(const std::vector<std::vector<double>>& times, const Interval& interval) {
  double second_longest = 0;
  for (size_t series = 0; series < times.size(); ++series) {
    rows += std::ssize(times[series]);
    for (size_t k = 1; k < times[series].size(); ++k) {
      const double gap = interval.steps_between(times[series][k - 1], times[series][k]);
      uneven += std::abs(gap - 1) <= kJitter ? 0 : 1;
      if (times[series][k] == times[series][k - 1]) continue;
      const double jitter = std::abs(gap - std::round(gap));
      is_exact = is_exact && jitter < 1e-6;
      // After a long gap, a logger may have started again at any moment.
      const bool is_on = gap >= 0.5 && (gap > 3 || jitter <= kJitter);
      if (!is_on && off++ == 0) first_off = RowPlace{series, k};
      second_longest = std::max(second_longest, std::min(gap, longest_gap));
      if (gap > longest_gap) after_longest_gap = {series, k};
      longest_gap = std::max(longest_gap, gap);
      steps += gap;
    }
  }
  has_stray_end = after_longest_gap.index > 0 &&
                  after_longest_gap.index + 1 == times[after_longest_gap.series].size() &&
                  stands_apart(times, interval, second_longest);
}

}  // namespace rondel::cli
