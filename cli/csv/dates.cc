#include "csv/dates.h"

#include <algorithm>
#include <cctype>
#include <iostream>

#include "support/text.h"

namespace rondel::cli {
namespace {

// The month, from 1, that a word names in English, German, French or Spanish; 0 if it names none.
int month_named(std::string_view word) {
  static const std::vector<std::string_view> starts[] = {{"jan", "ene"},
                                                         {"feb", "fév"},
                                                         {"mar", "mär", "mrz"},
                                                         {"apr", "avr", "abr"},
                                                         {"may", "mai"},
                                                         {"jun", "juin"},
                                                         {"jul", "juil"},
                                                         {"aug", "aoû", "ago"},
                                                         {"sep"},
                                                         {"oct", "okt"},
                                                         {"nov"},
                                                         {"dec", "dez", "déc", "dic"}};
  for (int month = 0; month < 12; ++month) {
    if (std::ranges::any_of(starts[month], [&](std::string_view start) { return word.starts_with(start); }))
      return month + 1;
  }
  return 0;
}

// The numbers and the month name in one cell, before the order of day, month and year is known.
struct DateParts {
  std::vector<double> numbers;  // all but a four-digit year and the time
  std::vector<double> time;
  double year = 0;
  bool is_year_first = false;
  int month = 0;
  int afternoon = -1;  // 0 for AM and 1 for PM

  explicit DateParts(const std::string& text) {
    // 1 for a digit, 2 for a letter, and 0 for anything else.
    const auto kind = [](unsigned char letter) {
      if (std::isdigit(letter) != 0) return 1;
      return letter > 127 || std::isalpha(letter) != 0 ? 2 : 0;
    };
    int joined_numbers = 0;
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      while (end < text.size() && kind(text[end]) == kind(text[begin])) ++end;
      const std::string word = text.substr(begin, end - begin);
      if (word == "am" || word == "pm") afternoon = word == "pm" ? 1 : 0;
      if (const int named = month_named(word); named > 0) month = named;
      if (end == begin + 1 && begin > 0 && kind(text[begin - 1]) == 1 && kind(text[end]) == 1 &&
          word.find_first_of("/.-") == 0)
        ++joined_numbers;
      if (kind(word[0]) == 1) take(word, begin == 0 ? ' ' : text[begin - 1], text[end]);
    }
    if (joined_numbers >= 2) month = 0;  // beside 03/01/2023, a word like "mar" names a weekday
    if (count() > 3 && time.empty()) {
      time = {numbers.back()};
      numbers.pop_back();
    }
    if (afternoon >= 0 && !time.empty()) time[0] += (time[0] == 12 ? -12 : 0) + 12 * afternoon;
  }

  // The number of parts of the date, without the time.
  size_t count() const { return numbers.size() + (year > 0 ? 1 : 0) + (month > 0 ? 1 : 0); }

  void take(const std::string& digits, char before, char after) {
    const double number = number_in(digits).value_or(0);
    if (before == ':' || after == ':') {
      time.push_back(number);
    } else if (time.size() == 3 && (before == '.' || before == ',') &&
               numbers.size() + (month > 0 ? 1 : 0) != 1) {
      time[2] += number_in("0." + digits).value_or(0);
    } else if (digits.size() == 4 && year == 0) {
      year = number;
      is_year_first = numbers.empty();
    } else if (digits.size() == 8 && year == 0) {
      take(digits.substr(0, 4), ' ', ' ');
      numbers = {*number_in(digits.substr(4, 2)), *number_in(digits.substr(6))};
    } else if (digits.size() < 4) {
      numbers.push_back(number);
    }
  }

  // The year, the month and the day, when read with the day first (0), the month first (1) or the year first
  // (2).
  std::array<double, 3> day(int reading) const {
    std::vector<double> rest = numbers;
    double full_year = year;
    if (year == 0 && !rest.empty() && (count() == 3 || reading == 2)) {
      const auto place = reading == 2 ? rest.begin() : rest.end() - 1;
      full_year = *place + (*place < 69 ? 2000 : 1900);
      rest.erase(place);
    }
    if (month > 0) rest.insert(rest.begin(), month);
    if (rest.size() == 1 && month == 0) return {full_year + rest[0] / 1000};  // a month, a quarter or a week
    const bool is_day_first = reading == 0 && month == 0 && !is_year_first;
    rest.resize(2);
    return {full_year, rest[is_day_first ? 1 : 0], rest[is_day_first ? 0 : 1]};
  }
};

bool names_time(const std::string& name) {
  constexpr std::string_view parts[] = {"date",   "time",  "year", "month", "week", "day",
                                        "period", "datum", "jahr", "zeit",  "fecha"};
  return name == "ds" ||
         std::ranges::any_of(parts, [&](std::string_view part) { return name.starts_with(part); });
}

}  // namespace

DateOrder::DateOrder(const std::string& name, int64_t column)
    : is_named_(names_time(lower_case(trimmed(name)))), column_(column) {}

void DateOrder::add(const std::string& cell, int64_t line) {
  constexpr int64_t enough_to_tell = 100;
  if (others_ > enough_to_tell + dates_) return;
  std::string plain = cell;
  std::ranges::replace(plain, ',', '.');
  const std::optional<double> number = number_in(plain);
  DateParts parts(number ? "" : lower_case(cell));
  if (number ? !is_named_ : parts.count() < 2 && parts.time.empty()) {
    if (others_++ == 0) std::tie(first_other_, first_other_line_) = std::pair(cell.substr(0, 60), line);
    return;
  }
  is_certain_ = is_certain_ && parts.year > 0;
  repeats_ += std::exchange(last_, cell) == cell ? 1 : 0;
  parts.time.resize(3);
  const std::array<double, 3> time{parts.time[0], parts.time[1], parts.time[2]};
  for (int k = 0; k < 3; ++k) {
    Reading& reading = readings_[k];
    const auto follow = [&](std::array<double, 3>& last, const std::array<double, 3>& next, Moves& moves) {
      if (dates_ > 0 && next > last && moves.rise == 0) moves.rise = line;
      if (dates_ > 0 && next < last && moves.fall == 0) moves.fall = line;
      last = next;
    };
    follow(reading.day, number ? std::array<double, 3>{*number} : parts.day(k), reading.days);
    follow(reading.time, time, reading.times);
    reading.is_possible = reading.is_possible && reading.day[1] <= 12 && reading.day[2] <= 31;
  }
  ++dates_;
}

std::optional<bool> DateOrder::falls() const {
  if (dates_ <= 4 * others_) return {};
  const auto never = [&](int64_t Moves::*move) {
    return std::ranges::any_of(
        readings_, [&](const Reading& reading) { return reading.is_possible && reading.moves().*move == 0; });
  };
  const bool is_sorted = never(&Moves::fall) || never(&Moves::rise);
  int64_t line = 0;
  for (const Reading& reading : readings_)
    line = reading.is_possible ? std::max({line, reading.moves().rise, reading.moves().fall}) : line;
  if (line == 0 || (!is_sorted && !is_certain_)) return {};
  if (others_ > 0)
    fail("line ", first_other_line_, ", column ", column_, ": \"", first_other_,
         "\" is not a date, as the rest of the column is");
  if (!is_sorted)
    fail("line ", line, ", column ", column_, ": the date is out of order; sort the rows by time");
  if (is_certain_ && repeats_ > dates_ / 10)
    std::cerr << "rondel: column " << column_ << " repeats a date " << repeats_
              << " times; the rows are taken as one series\n";
  return !never(&Moves::fall);
}

bool DateOrder::falls(const std::vector<DateOrder>& columns) {
  for (const bool is_certain : {true, false}) {
    for (const DateOrder& column : columns) {
      if (const std::optional<bool> answer = column.is_certain_ == is_certain ? column.falls() : std::nullopt)
        return *answer;
    }
  }
  if (const auto named = std::ranges::find_if(columns, &DateOrder::is_named_); named != columns.end())
    std::cerr << "rondel: column " << named->column_
              << " does not tell the order of the rows; the first is taken as the oldest\n";
  return false;
}

}  // namespace rondel::cli
