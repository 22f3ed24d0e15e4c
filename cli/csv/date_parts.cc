#include "csv/date_parts.h"

#include <algorithm>
#include <cctype>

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

// Walks a date from left to right.
class DateScanner {
 public:
  DateScanner(const std::string& text, DateParts& parts) : text_(text), parts_(parts) {
    // Beside 03/01/2023, a word like "mar" names a weekday.
    int joined_numbers = 0;
    for (size_t k = 1; k < text.size(); ++k) {
      const bool is_joint = is_digit(k - 1) && is_digit(k + 1) && std::string_view("/.-").find(text[k]) < 3;
      joined_numbers += is_joint ? 1 : 0;
      parts.has_dots = parts.has_dots || (is_joint && joined_numbers == 1 && text[k] == '.');
    }
    while (at_ < text.size() && parts.is_valid) {
      if (is_digit(at_)) {
        take_number();
      } else if (is_letter(at_)) {
        take_word(joined_numbers < 2);
      } else {
        ++at_;
      }
    }
    if (clock_.empty()) return;
    parts.is_valid = parts.is_valid && clock_.size() <= 3;
    clock_.resize(3);
    if (is_afternoon_) clock_[0] += (clock_[0] == 12 ? -12 : 0) + (*is_afternoon_ ? 12 : 0);
    parts.is_valid = parts.is_valid && clock_[0] <= 24 && clock_[1] < 60 && clock_[2] < 61;
    parts.seconds = (clock_[0] * 60 + clock_[1]) * 60 + clock_[2];
  }

 private:
  unsigned char byte_at(size_t k) const { return k < text_.size() ? text_[k] : 0; }
  bool is_digit(size_t k) const { return std::isdigit(byte_at(k)) != 0; }
  bool is_letter(size_t k) const { return byte_at(k) > 127 || std::isalpha(byte_at(k)) != 0; }
  // Moves past one of these marks, if a digit follows it.
  bool skip(std::string_view marks) {
    const bool is_there = is_digit(at_ + 1) && marks.find(text_[at_]) != std::string_view::npos;
    at_ += is_there ? 1 : 0;
    return is_there;
  }
  std::string digits() {
    const size_t begin = at_;
    while (is_digit(at_)) ++at_;
    return text_.substr(begin, at_ - begin);
  }
  int whole(const std::string& run) {
    parts_.is_valid = parts_.is_valid && run.size() <= 4;
    return parts_.is_valid ? std::stoi(run) : 0;
  }

  void take_word(bool may_be_month) {
    const size_t begin = at_;
    while (is_letter(at_)) ++at_;
    const std::string word = text_.substr(begin, at_ - begin);
    if (word == "am" || word == "pm") is_afternoon_ = word == "pm";
    if (word == "q" || word == "w") parts_.period = word[0];
    if (word == "z" || word == "utc" || word == "gmt") parts_.offset = 0;
    if (const int named = may_be_month ? month_named(word) : 0; named > 0) parts_.month = named;
  }

  void take_number() {
    const char before = at_ > 0 ? text_[at_ - 1] : ' ';
    std::string run = digits();
    if (clock_.size() >= 2 && (before == '+' || before == '-') && parts_.count() >= 3) {
      if (skip(":")) run += digits();
      const int number = whole(run) * (run.size() <= 2 ? 100 : 1);
      parts_.offset = (number / 100 * 60 + number % 100) * (before == '-' ? -1 : 1);
    } else if (byte_at(at_) == ':' || parts_.count() >= 3) {
      take_clock(run);
      while (skip(":")) take_clock(digits());
      if (clock_.size() == 3 && skip(".,")) clock_[2] += number_in("0." + digits()).value_or(0);
    } else if (run.size() >= 8 && run.size() % 2 == 0 && parts_.count() == 0) {
      parts_.year = whole(run.substr(0, 4));
      parts_.is_year_first = true;
      parts_.numbers = {whole(run.substr(4, 2)), whole(run.substr(6, 2))};
      take_clock(run.substr(8));
    } else if (run.size() == 4 && parts_.year == 0) {
      parts_.year = whole(run);
      parts_.is_year_first = parts_.count() == 1;
    } else {
      parts_.is_valid = parts_.is_valid && run.size() <= 2;
      parts_.numbers.push_back(whole(run));
    }
  }

  // Takes an hour, a minute or a second, or several with nothing between them.
  void take_clock(std::string run) {
    if (run.size() % 2 == 1) run.insert(0, "0");
    for (size_t k = 0; k < run.size(); k += 2) clock_.push_back(whole(run.substr(k, 2)));
  }

  const std::string& text_;
  DateParts& parts_;
  size_t at_ = 0;
  std::vector<double> clock_;
  std::optional<bool> is_afternoon_;
};

}  // namespace

DateParts::DateParts(const std::string& cell) {
  constexpr size_t longest = 80;
  is_valid = cell.size() <= longest;
  if (is_valid) DateScanner(case_folded(cell), *this);
}

}  // namespace rondel::cli
