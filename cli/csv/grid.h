// How well the times of a file's rows fit an interval.
#pragma once

#include <optional>

#include "csv/interval.h"

namespace rondel::cli {

// A row, by its series and its index in that.
struct RowPlace {
  size_t series = 0;
  size_t index = 0;
};

struct GridFit {
  // `times` rise in each series.
  GridFit(const std::vector<std::vector<double>>& times, const Interval& interval);

  // Whether over a tenth of the rows fall between steps.
  bool is_irregular() const { return 10 * off > rows; }
  // Whether nine rows in ten come one step after the one before.
  bool is_even() const { return 10 * uneven <= rows; }
  // Whether gaps are over 95% of all steps, bar a few in a small file.
  bool is_mostly_gaps() const { return steps > 20 * static_cast<double>(rows) + 1000; }

  int64_t rows = 0;
  int64_t off = 0;       // rows that fall between steps
  int64_t uneven = 0;    // rows that are not one step after the one before
  bool is_exact = true;  // whether every row lies on a step, with no jitter
  double steps = 0;
  std::optional<RowPlace> first_off;
  double longest_gap = 0;  // in steps
  RowPlace after_longest_gap;
  // Whether the longest gap sets the latest row far apart from all the others, as a mistyped year does.
  bool has_stray_end = false;
};

}  // namespace rondel::cli
