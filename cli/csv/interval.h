// The interval between the steps of a time series, and finding it from the times in a file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rondel::cli {

struct Interval {
  enum class Unit : uint8_t { number, seconds, months };

  // The number of steps from one time to a later one, which need not be whole. NaN if either is not `open`.
  double steps_between(double earlier, double later) const;
  // The time that many steps later.
  double after(double time, int64_t steps) const;
  // The steps in the shortest natural cycle: a day, a week or a year. 0 if there is none.
  int64_t season() const;
  // The usual length of a step; 0 for plain numbers.
  double seconds() const;
  // As in "every 15 minutes".
  std::string text() const;

  Unit unit = Unit::number;
  double size = 1;
  // If the series pauses each week, as one of business days does, the steps of the week that it has. They
  // count from Monday. With months, the days of the month if it has several, where 28 stands for `day`.
  std::vector<int64_t> open = {};
  int day = 1;  // with months, the day of the month; 31 stands for the last
};

// Which difference between neighbouring times is taken for one step.
enum class Spacing : uint8_t { usual, shortest };

// The interval that best fits the rising times of each series. They are seconds if `is_calendar`.
Interval find_interval(const std::vector<std::vector<double>>& series, bool is_calendar, Spacing spacing);

// Whether the time may be in the hour that repeats when clocks go back.
bool may_repeat_with_clocks(double time);

}  // namespace rondel::cli
