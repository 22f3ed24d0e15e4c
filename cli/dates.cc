#include "dates.h"

#include <algorithm>
#include <cctype>

#include "text.h"

namespace rondel::cli {
namespace {

struct DateParts {
  std::vector<int> numbers;  // but for the year
  int year = 0;
  bool is_year_first = false;
  int named_month = 0;
  int afternoon = -1;  // 0 for AM and 1 for PM

  explicit DateParts(const std::string& text) {
    constexpr std::string_view months = "jan feb mar apr may jun jul aug sep oct nov dec";
    for (size_t i = 0; i < text.size();) {
      const bool is_digit = std::isdigit(static_cast<unsigned char>(text[i])) != 0;
      const size_t end = std::min(
          text.find_first_not_of(is_digit ? "0123456789" : "abcdefghijklmnopqrstuvwxyz", i), text.size());
      const std::string word = text.substr(i, end - i);
      i = std::max(end, i + 1);
      if (is_digit && word.size() == 4 && year == 0 && numbers.size() < 3) {
        year = std::stoi(word);
        is_year_first = numbers.empty();
      } else if (is_digit) {
        numbers.push_back(word.size() <= 2 ? std::stoi(word) : 99);
      } else if (word == "am" || word == "pm") {
        afternoon = word == "pm" ? 1 : 0;
      } else if (const size_t place = months.find(word.substr(0, 3));
                 word.size() >= 3 && place != std::string_view::npos) {
        named_month = static_cast<int>(place / 4 + 1);
      }
    }
  }
};

}  // namespace

void DateOrder::add(std::string_view cell, int64_t line) {
  if (has_others_) return;
  DateParts parts(lower_case(std::string(cell)));
  std::string plain(cell);
  std::ranges::replace(plain, ',', '.');
  std::vector<int>& numbers = parts.numbers;
  if (parts.named_month > 0) numbers.insert(numbers.begin(), parts.named_month);
  has_others_ = parts.year == 0 || numbers.empty() || number_in(plain);
  const bool is_certain = parts.is_year_first || parts.named_month > 0 || numbers.size() == 1;
  numbers.resize(5);
  if (parts.afternoon >= 0) numbers[2] = numbers[2] % 12 + 12 * parts.afternoon;
  for (const int month_first : {0, 1}) {
    const int month = is_certain || month_first == 1 ? 0 : 1;
    const Moment moment{parts.year, numbers[month], numbers[1 - month], numbers[2], numbers[3], numbers[4]};
    Reading& reading = readings_[month_first];
    reading.is_possible = reading.is_possible && moment[1] <= 12 && moment[2] <= 31;
    // Clocks are put back within a day.
    const bool is_other_day = !std::equal(moment.begin(), moment.begin() + 3, reading.last.begin());
    if (count_ > 0 && moment > reading.last && reading.first_rise == 0) reading.first_rise = line;
    if (count_ > 0 && moment < reading.last && reading.first_fall == 0 &&
        (is_other_day || reading.first_rise == 0))
      reading.first_fall = line;
    reading.last = moment;
  }
  has_others_ = has_others_ || !(readings_[0].is_possible || readings_[1].is_possible);
  ++count_;
}

bool DateOrder::falls(int64_t column) const {
  const auto holds = [&](int64_t Reading::*first) {
    return std::ranges::any_of(
        readings_, [&](const Reading& reading) { return reading.is_possible && reading.*first == 0; });
  };
  if (holds(&Reading::first_fall)) return false;
  if (holds(&Reading::first_rise)) return true;
  int64_t line = 0;
  for (const Reading& reading : readings_)
    line = reading.is_possible ? std::max({line, reading.first_rise, reading.first_fall}) : line;
  fail("line ", line, ", column ", column, ": the date is out of order; sort the rows by time");
}

}  // namespace rondel::cli
