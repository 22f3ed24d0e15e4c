// The parts of one date as it is written, before the order of day, month and year is known.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rondel::cli {

struct DateParts {
  explicit DateParts(const std::string& cell);

  // The number of parts of the date, without the time of day.
  size_t count() const { return numbers.size() + (year > 0 ? 1 : 0) + (month > 0 ? 1 : 0); }

  std::vector<int> numbers;  // all but a four-digit year and the time of day
  int year = 0;              // if it has four digits
  int month = 0;             // if it is named
  char period = 0;           // 'q' or 'w', if the one number is a quarter or a week
  bool is_year_first = false;
  bool has_dots = false;          // as in 31.01.2021, which no country writes with the month first
  std::optional<double> seconds;  // since midnight
  std::optional<int> offset;      // from UTC, in minutes
  bool is_valid = true;
};

}  // namespace rondel::cli
