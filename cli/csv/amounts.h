// Reading a column of amounts as people write them: with currency signs, thousands marks of either
// convention, and marks for missing values.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rondel::cli {

// One cell. In "1,250" or "1.250" the mark may be for thousands or for decimals, and only other cells tell.
struct Amount {
  double value;  // NaN if it is missing; with an `open_mark`, taking that for a decimal one
  char open_mark = 0;
  char decimal_mark = 0;  // the column's, if this cell shows it
  bool is_money = false;  // it has a currency, or brackets for its sign
  bool is_dash = false;   // a lone "-", which is zero in a column of money and otherwise missing
};

// Returns nothing if the cell is neither a number nor a mark for a missing one.
std::optional<Amount> amount_in(const std::string& cell);

class AmountColumn {
 public:
  // `label` names the column in errors.
  explicit AmountColumn(std::string label) : label_(std::move(label)) {}

  void add(const Amount& amount, const std::string& cell, int64_t line);
  // The decimal mark that the cells show, or 0 if they show none or both.
  char decimal_mark() const {
    return has_decimal_point_ == has_decimal_comma_ ? 0 : has_decimal_point_ ? '.' : ',';
  }
  // Settles the open marks and the dashes, and returns all the values. `decimal` is the decimal mark, or 0 if
  // it is unknown.
  std::vector<double> finish(char decimal, char separator);

 private:
  std::string label_;
  std::vector<double> values_;
  std::vector<std::pair<size_t, char>> open_;  // the index and the mark of each value that is not settled
  std::string first_open_;
  std::vector<size_t> dashes_;
  bool is_money_ = false;
  bool has_decimal_point_ = false;
  bool has_decimal_comma_ = false;
  bool has_hundreds_ = false;  // a whole number of three digits, such as lies among thousands
};

// Whether 95% of the values that are not missing are above zero.
bool is_mostly_positive(std::span<const double> values);

// Whether a series, in order of time, could well be zero at some steps, as a day's sales could. It counts
// from 1, or it jumps about and its low values are within its own range of zero. A price that drifts does
// neither.
bool comes_near_zero(std::vector<double> values);

// Whether a value is one that files commonly use for a missing one: 0, -1, -99 or less, or all nines.
bool is_usual_marker(double value);

// A value that recurs far from all the others, as -200 or 9999.9 does where it marks a missing one. Those
// that are `real` do not count.
std::optional<double> likely_marker(std::vector<double> values, std::span<const double> real);

}  // namespace rondel::cli
