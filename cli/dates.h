// Whether a column of dates rises or falls. Only their order matters, so where 03/04/2025 could be either
// month, both readings are followed until one fails.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rondel::cli {

class DateOrder {
 public:
  void add(std::string_view cell, int64_t line);

  // Whether every cell so far is a date with a year of four digits.
  bool has_dates() const { return count_ > 0 && !has_others_; }
  // Throws, with the line, if they go both ways.
  bool falls(int64_t column) const;

 private:
  using Moment = std::array<int, 6>;  // from the year to the second

  struct Reading {
    Moment last = {};
    int64_t first_rise = 0;  // a line, or 0
    int64_t first_fall = 0;
    bool is_possible = true;
  };

  Reading readings_[2];  // the day first, and the month first
  int64_t count_ = 0;
  bool has_others_ = false;
};

}  // namespace rondel::cli
