// Telling whether a column of dates rises or falls. Only their order matters, so where 03/04/25 could be read
// in several ways, every reading is tracked until a date rules it out.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rondel::cli {

// Tracks the order of the dates in one column, cell by cell.
class DateOrder {
 public:
  // Plain numbers count as dates only under a name such as "date", "time" or "year".
  DateOrder(const std::string& name, int64_t column);

  void add(const std::string& cell, int64_t line);

  // Whether the first column that holds dates has the newest first. Throws, with the line, if its dates go
  // both ways or have something else among them. If no column tells, returns false, with a warning if one is
  // named like a time.
  static bool falls(const std::vector<DateOrder>& columns);

 private:
  // The first line at which the value rises, and the first at which it falls; 0 if it never does.
  struct Moves {
    int64_t rise = 0;
    int64_t fall = 0;
  };

  // The column so far, under one order of day, month and year.
  struct Reading {
    std::array<double, 3> day = {};  // the last date: year, month and day
    std::array<double, 3> time = {};
    Moves days = {};
    Moves times = {};
    bool is_possible = true;

    // Times count only within a single day, since clocks are put back.
    Moves moves() const { return days.rise + days.fall > 0 ? days : times; }
  };

  // Whether this column falls; nothing if it does not seem to hold dates.
  std::optional<bool> falls() const;

  bool is_named_;
  int64_t column_;
  Reading readings_[3];  // the day first, the month first, and the year first
  int64_t dates_ = 0;
  int64_t others_ = 0;
  int64_t repeats_ = 0;
  bool is_certain_ = true;  // whether the cells are surely dates: each has a four-digit year
  std::string last_;
  std::string first_other_;
  int64_t first_other_line_ = 0;
};

}  // namespace rondel::cli
