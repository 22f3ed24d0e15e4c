#include "csv/amounts.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "csv/rows.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

struct Figure {
  std::string text;       // the sign, digits and marks, with "_" for a space or an apostrophe between digits
  bool is_money = false;  // whether the cell had a currency, or brackets for its sign
};

Figure without_currency(std::string_view cell) {
  std::string kept;
  size_t letters = 0;  // capitals in a row, as in US$ or EUR
  bool has_symbol = false;
  for (std::string_view rest = cell; !rest.empty();) {
    const auto [bytes, point] = first_character(rest);
    rest.remove_prefix(bytes.size());
    const utf8proc_category_t category = point < 0 ? UTF8PROC_CATEGORY_CN : utf8proc_category(point);
    if (category == UTF8PROC_CATEGORY_SC || point == '%') {
      has_symbol = true;
    } else if (category == UTF8PROC_CATEGORY_ZS || point == '\'' || point == U'’') {
      kept += '_';
    } else if (point >= 'A' && point <= 'Z') {
      kept += '_';
      ++letters;
    } else {
      kept += point == U'−' ? "-" : bytes;
    }
  }
  // A lone capital may be a multiplier or an exponent, as in 1.5M.
  if (letters > 3 || (letters > 0 && letters < 3 && !(has_symbol && std::isalpha(cell[0] & 0x7F) != 0)))
    return {};
  const auto strip = [&] {
    kept.erase(0, kept.find_first_not_of('_'));
    kept.erase(kept.find_last_not_of('_') + 1);
  };
  strip();
  const bool is_bracketed = kept.size() > 2 && kept.front() == '(' && kept.back() == ')';
  const bool is_negative = is_bracketed || kept.starts_with('-') || kept.ends_with('-');
  if (is_bracketed || (kept.ends_with('-') && !kept.starts_with('-'))) kept.pop_back();
  if (is_bracketed || kept.starts_with('-') || kept.starts_with('+')) kept.erase(0, 1);
  strip();
  const bool has_currency = (has_symbol || letters > 0) && cell.find('%') == std::string_view::npos;
  return {(is_negative ? "-" : "") + kept, has_currency || is_bracketed};
}

// Takes the thousands marks out of a whole number. False unless they part groups of three, or in India of
// two.
bool ungroup(std::string& whole) {
  const auto is_mark = [](char letter) { return letter == '.' || letter == ',' || letter == '_'; };
  size_t digits = 0;
  bool is_last = true;
  for (size_t k = whole.size(); k-- > 0;) {
    if (!is_mark(whole[k])) {
      digits += whole[k] == '-' ? 0 : 1;
      continue;
    }
    if (digits != 3 && (is_last || digits != 2)) return false;
    std::tie(digits, is_last) = std::pair(0, false);
  }
  std::erase_if(whole, is_mark);
  return is_last || (digits >= 1 && digits <= 3);
}

std::optional<Amount> amount_of_figure(const std::string& text) {
  const size_t last = text.find_last_of(".,");
  const char mark = last == std::string::npos ? '\0' : text[last];
  const bool repeats = mark != 0 && text.find(mark) != last;
  std::string whole = repeats ? text : text.substr(0, last);
  const bool is_grouped = whole.find_first_of(".,_") != std::string::npos;
  if (!ungroup(whole)) return {};
  const std::optional<double> value =
      number_in(mark == 0 || repeats ? whole : whole + "." + text.substr(last + 1));
  if (!value) return {};
  if (repeats) return Amount{*value, 0, mark == '.' ? ',' : '.'};
  const size_t first = text.find_first_not_of("+-");
  const bool is_open = mark != 0 && !is_grouped && text.size() == last + 4 && last > first &&
                       last <= first + 3 && text[first] != '0' &&
                       text.find_first_of("eE") == std::string::npos;
  return is_open ? Amount{*value, mark} : Amount{*value, 0, mark};
}

// Whether a value is written with nines alone, as 99, -999 and 9999.9 are.
bool is_nines(double value) {
  return std::abs(value) >= 99 &&
         joined(std::setprecision(12), value).find_first_not_of("-.9") == std::string::npos;
}

}  // namespace

std::optional<Amount> amount_in(const std::string& cell) {
  if (is_missing_mark(cell)) return Amount{.value = NAN, .is_dash = trimmed(cell) == "-"};
  const Figure figure = number_in(cell) ? Figure{trimmed(cell)} : without_currency(cell);
  std::optional<Amount> amount =
      figure.is_money && figure.text == "-" ? Amount{0} : amount_of_figure(figure.text);
  if (amount) amount->is_money = figure.is_money;
  return amount;
}

void AmountColumn::add(const Amount& amount, const std::string& cell, int64_t line) {
  const auto place = [&] { return joined("line ", line, ", column ", label_, ": \"", excerpt(cell), '"'); };
  if (std::abs(amount.value) > 1e37)
    fail(place(), std::isinf(amount.value) ? " is not finite" : " is too large");
  if (amount.open_mark != 0 && open_.empty()) first_open_ = place();
  if (amount.open_mark != 0) open_.emplace_back(values_.size(), amount.open_mark);
  has_decimal_point_ = has_decimal_point_ || amount.decimal_mark == '.';
  has_decimal_comma_ = has_decimal_comma_ || amount.decimal_mark == ',';
  has_hundreds_ = has_hundreds_ || (amount.open_mark == 0 && amount.value >= 100 && amount.value < 999);
  is_money_ = is_money_ || amount.is_money;
  if (amount.is_dash) dashes_.push_back(values_.size());
  values_.push_back(amount.value);
}

std::vector<double> AmountColumn::finish(char decimal, char separator) {
  const bool has_both = has_decimal_point_ && has_decimal_comma_;
  if (decimal == 0 && !open_.empty() && !has_both) {
    // Where commas part the cells, numbers have decimal points; and where semicolons do, mostly decimal
    // commas.
    const char mark = open_[0].second;
    if (separator == ',' || (separator != ';' && mark == '.' && !has_hundreds_)) decimal = '.';
    if (separator == ';' && mark == ',' && !has_hundreds_) decimal = ',';
    constexpr size_t enough = 10;  // so many decimals would not all have three places
    if (decimal == 0 && has_hundreds_ && open_.size() >= enough) decimal = mark == '.' ? ',' : '.';
  }
  if (decimal == 0 && !open_.empty())
    fail(first_open_, " has a ", open_[0].second == '.' ? "point" : "comma",
         " that may mark thousands or decimals; say which the file has with --decimal point or --decimal "
         "comma");
  for (const auto& [index, mark] : open_)
    values_[index] = mark == decimal ? values_[index] : std::round(values_[index] * 1000);
  // A spreadsheet's Accounting format writes zero as a dash.
  for (const size_t index : dashes_) values_[index] = is_money_ ? 0 : NAN;
  return std::move(values_);
}

bool is_mostly_positive(std::span<const double> values) {
  const int64_t positive = std::ranges::count_if(values, [](double value) { return value > 0; });
  const int64_t others = std::ranges::count_if(values, [](double value) { return value <= 0; });
  return positive > 0 && 20 * others <= positive + others;
}

bool comes_near_zero(std::vector<double> values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  if (values.empty()) return false;
  size_t jumps = 0;  // changes of over a tenth from one row to the next
  for (size_t k = 1; k < values.size(); ++k)
    jumps += 10 * std::abs(values[k] - values[k - 1]) > std::abs(values[k]) ? 1 : 0;
  std::ranges::sort(values);
  const double low = values[values.size() / 20];
  const bool is_count = low == 1 && std::ranges::all_of(values, [](double x) { return x == std::floor(x); });
  return is_count || (low <= values.back() - low && 20 * jumps >= values.size());
}

bool is_usual_marker(double value) { return value == 0 || value == -1 || value <= -99 || is_nines(value); }

std::optional<double> likely_marker(std::vector<double> values, std::span<const double> real) {
  std::erase_if(values,
                [&](double value) { return std::isnan(value) || std::ranges::count(real, value) > 0; });
  std::ranges::sort(values);
  std::vector<double> distinct = values;
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  // With few values, such as 0 and 1, none stands out.
  if (distinct.size() < 6) return {};
  for (int end = 0; end < 2; ++end, std::reverse(distinct.begin(), distinct.end())) {
    const double value = distinct[0];
    const int64_t count = std::ranges::count(values, value);
    const double gap = std::abs(distinct[1] - value);
    const double others = std::abs(distinct.back() - distinct[1]);
    const bool is_only_negative = value < 0 && distinct[1] >= 0 && end == 0 &&
                                  (is_nines(value) || value == std::floor(value)) &&
                                  gap > 3 * (distinct[2] - distinct[1]);
    if (count >= 2 &&
        (is_only_negative || (is_nines(value) && gap > others / 4) || gap > (count > 2 ? 2 : 4) * others))
      return value;
  }
  return {};
}

}  // namespace rondel::cli
