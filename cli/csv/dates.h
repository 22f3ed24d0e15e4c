// Reading a column of times, however they are spelt: dates, Unix time, a spreadsheet's day numbers or a
// count.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace rondel::cli {

inline constexpr double kSecondsInDay = 86400;

// What one cell seems to hold.
enum class TimeKind : uint8_t {
  other,
  number,
  clock,       // a time of day alone
  month_name,  // a month and one short number, as in "Jan-21"
  date,
  date_and_clock,
};
TimeKind time_kind_of(const std::string& cell);
// Whether the cell is a valid date of 8 or more digits, as 20210131 is.
bool is_compact_date(const std::string& cell);
// Whether the cell fits a format of strptime's kind.
bool fits_format(const std::string& cell, const std::string& format);

// How a column's times are written out again.
struct TimeStyle {
  bool is_calendar = false;  // the times are seconds since 1970, and otherwise plain numbers
  bool has_clock = false;
  std::optional<int> offset = {};  // from UTC in minutes, of the latest time
  double shift = 0;                // the seconds to add for that offset

  std::string text(double time) const;
};

struct Times {
  std::vector<double> values;
  TimeStyle style;
};

// Reads the distinct cells of a column called `name`, in the order in which the file first has them. Without
// a `format`, the order of day, month and year is the one that fits them all. `place(k)` names cell k in
// errors.
Times read_times(const std::vector<std::string>& cells, const std::string& name, const std::string& format,
                 const std::function<std::string(size_t)>& place);

}  // namespace rondel::cli
