// Whether a column of dates rises or falls. Only their order matters, so where 03/04/25 could be read in
// several ways, each is followed until it fails.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rondel::cli {

class DateOrder {
 public:
  // Plain numbers count as dates only under a name such as "date", "time" or "year".
  DateOrder(const std::string& name, int64_t column);

  void add(const std::string& cell, int64_t line);

  // Whether the first of the columns that holds dates falls. Throws, with the line, if it goes both ways or
  // has something else among them. What cannot be told is a warning.
  static bool falls(const std::vector<DateOrder>& columns);

 private:
  // The first line at which it does so, or 0.
  struct Moves {
    int64_t rise = 0;
    int64_t fall = 0;
  };

  struct Reading {
    std::array<double, 3> day = {};  // from the year on
    std::array<double, 3> time = {};
    Moves days = {};
    Moves times = {};
    bool is_possible = true;

    // Times count only within a single day, since clocks are put back.
    Moves moves() const { return days.rise + days.fall > 0 ? days : times; }
  };

  std::optional<bool> falls() const;

  bool is_named_;
  int64_t column_;
  Reading readings_[3];  // the day first, the month first, and the year first
  int64_t dates_ = 0;
  int64_t others_ = 0;
  int64_t repeats_ = 0;
  bool is_certain_ = true;  // that they are dates: each has a year of four digits
  std::string last_;
  std::string first_other_;
  int64_t first_other_line_ = 0;
};

}  // namespace rondel::cli
