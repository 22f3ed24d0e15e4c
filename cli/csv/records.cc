#include "csv/records.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "csv/amounts.h"
#include "csv/time_columns.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

class TextIndex {
 public:
  bool has(const std::string& text) const { return indices_.contains(text); }
  void add(const std::string& text, int64_t line) {
    const auto [entry, is_new] = indices_.try_emplace(text, distinct.texts.size());
    if (is_new) {
      distinct.texts.push_back(text);
      distinct.first_lines.push_back(line);
    }
    distinct.of_row.push_back(entry->second);
  }

  DistinctTexts distinct;

 private:
  std::unordered_map<std::string, uint32_t> indices_;
};

bool names_a_total(const std::string& cell) {
  constexpr std::string_view words[] = {"total",   "totals", "grand total", "sum",
                                        "average", "mean",   "summe",       "gesamt"};
  return !cell.empty() && std::isalpha(cell[0] & 0x7F) != 0 &&
         std::ranges::count(words, lower_case(cell)) > 0;
}

class RecordReader {
 public:
  RecordReader(const Layout& layout, const SeriesOptions& options) : layout_(layout), options_(options) {
    for (const size_t column : layout.values) columns_.emplace_back(layout.label_of(column));
  }

  void visit(const Row& row) {
    row.check_quotes();
    if (row.line <= layout_.header.line || row.cells == layout_.header.cells) return;
    amounts_.clear();
    for (const size_t column : layout_.values) amounts_.push_back(amount_of(cell_in(row, column)));
    const std::string time = layout_.times.empty() ? "" : time_in(layout_, row);
    if (const std::string reason = reason_against(row, time); !reason.empty()) return skip(row, reason);
    if (!first_skipped_.empty() && !records_.lines.empty()) fail(first_skipped_);
    note_skipped("above");

    if (row.cells.size() > layout_.width || (row.width < layout_.width && ends_in_number_))
      fail("line ", row.line, " has ", row.cells.size(), " values, and the ",
           layout_.header.line > 0 ? "header " : "rest ", layout_.width,
           layout_.header.line > 0 ? " names" : "");
    if (records_.lines.empty())
      ends_in_number_ = row.cells.size() == layout_.width && !is_name(row.cells.back());
    if (layout_.width == 1) gaps_.add(row.line);
    for (size_t k = 0; k < columns_.size(); ++k) {
      if (!amounts_[k]) fail(not_a_number(row, k));
      columns_[k].add(*amounts_[k], cell_in(row, layout_.values[k]), row.line);
    }
    std::string id;
    for (const size_t column : layout_.ids) {
      if (cell_in(row, column).empty())
        fail("line ", row.line, ", column ", layout_.label_of(column), ": the id is missing");
      id.append(id.empty() ? "" : " / ").append(trimmed(cell_in(row, column)));
    }
    ids_.add(id, row.line);
    times_.add(time, row.line);
    records_.lines.push_back(row.line);
  }

  Records finish() {
    constexpr int64_t most_totals = 10;
    if (records_.lines.empty()) fail(first_skipped_.empty() ? "it has no rows of data" : first_skipped_);
    if (skipped_with_numbers_ > most_totals) fail(first_skipped_);
    note_skipped("below");
    const std::vector<double> markers = numbers_among(options_.missing);
    char common = 0;
    for (const AmountColumn& column : columns_) common = common != 0 ? common : column.decimal_mark();
    for (AmountColumn& column : columns_) {
      char decimal = column.decimal_mark() != 0 ? column.decimal_mark() : common;
      if (!options_.decimal.empty()) decimal = options_.decimal == "point" ? '.' : ',';
      for (double& value : records_.columns.emplace_back(column.finish(decimal, layout_.separator)))
        value = std::ranges::count(markers, value) > 0 ? NAN : value;
    }
    records_.ids = std::move(ids_.distinct);
    records_.times = std::move(times_.distinct);
    return std::move(records_);
  }

 private:
  std::optional<Amount> amount_of(const std::string& cell) const {
    const auto is_cell = [&](const std::string& mark) {
      return lower_case(trimmed(mark)) == lower_case(trimmed(cell));
    };
    return std::ranges::any_of(options_.missing, is_cell) ? Amount{NAN} : amount_in(cell);
  }
  bool has_number() const {
    return std::ranges::any_of(amounts_, [](const auto& each) { return each && !std::isnan(each->value); });
  }
  std::string not_a_number(const Row& row, size_t k) const {
    const std::string cell = excerpt(cell_in(row, layout_.values[k]));
    return joined("line ", row.line, ", column ", layout_.label_of(layout_.values[k]), ": \"", cell,
                  "\" is not a number; if it marks a missing value, say so with --missing");
  }

  bool is_time(const Row& row, const std::string& time) const {
    if (times_.has(time) || (!options_.date_format.empty() && fits_format(time, options_.date_format)))
      return true;
    // A note such as "Saved on 2021-07-21" has a date in it.
    if (row.cells.size() == 1 && layout_.width > 1 && std::isalpha(time[0] & 0x7F) != 0 &&
        time.find(' ') > 3 && time.find(' ') != std::string::npos)
      return false;
    const TimeKind kind = time_kind_of(time);
    if (layout_.time_kind < TimeKind::date) return kind == layout_.time_kind;
    return kind >= TimeKind::date || (kind == TimeKind::number && time.size() >= 8);
  }

  // Why the row is not one of data; empty if it is.
  std::string reason_against(const Row& row, const std::string& time) const {
    if (!layout_.times.empty()) {
      if (is_time(row, time)) return {};
      return joined("line ", row.line, ", column ", layout_.label_of(layout_.times[0]), ": \"", excerpt(time),
                    "\" is not a date, as the rest of the column is");
    }
    if (std::ranges::any_of(row.cells, names_a_total))
      return joined("line ", row.line, " is a total among the rows");
    if (has_number()) return {};
    const auto text = std::ranges::find(amounts_, false, &std::optional<Amount>::has_value);
    if (text != amounts_.end()) return not_a_number(row, text - amounts_.begin());
    const bool is_note = row.cells.size() == 1 && layout_.width > 1 && row.width < layout_.width;
    return is_note ? joined("line ", row.line, " has 1 value, and the rest ", layout_.width) : "";
  }

  // A row that is not data may stand above the data if it has no numbers, and below it even as a total.
  void skip(const Row& row, const std::string& reason) {
    if (row.cells[0].starts_with('#') && is_name(row.cells[0])) return;
    const bool is_label = layout_.times.empty() || is_name(time_in(layout_, row));
    if (has_number() && (records_.lines.empty() || !is_label)) fail(reason);
    if (first_skipped_.empty()) std::tie(first_skipped_, skipped_from_) = std::pair(reason, row.line);
    skipped_to_ = row.line;
    skipped_with_numbers_ += has_number() ? 1 : 0;
  }
  void note_skipped(const char* where) {
    if (std::exchange(first_skipped_, {}).empty()) return;
    records_.notes.push_back(
        joined("skipped ", skipped_from_ == skipped_to_ ? "line " : joined("lines ", skipped_from_, " to "),
               skipped_to_, ", ", where, " the data"));
  }

  const Layout& layout_;
  const SeriesOptions& options_;
  Records records_;
  std::vector<AmountColumn> columns_;
  std::vector<std::optional<Amount>> amounts_;  // of the current row
  TextIndex ids_;
  TextIndex times_;
  LineGaps gaps_;
  bool ends_in_number_ = false;  // a last column of notes may be left out where it is empty
  // Of the rows that have been skipped since the last of data:
  std::string first_skipped_;  // the reason for the first
  int64_t skipped_from_ = 0;
  int64_t skipped_to_ = 0;
  int64_t skipped_with_numbers_ = 0;
};

}  // namespace

Records read_records(std::string_view text, const Layout& layout, const SeriesOptions& options) {
  RecordReader reader(layout, options);
  for_each_row(text, layout.separator, [&](const Row& row) { reader.visit(row); });
  return reader.finish();
}

std::string likely_id(std::string_view text, const Layout& layout, const Records& records) {
  struct Candidate {
    size_t column;
    TextIndex texts = {};
    std::unordered_set<size_t> pairs = {};  // the hashes of its texts with their rows' ids and times
  };
  constexpr size_t most_columns = 64;
  constexpr size_t most_rows = 200'000;
  std::vector<Candidate> candidates;
  for (size_t k = 0; k < layout.width && candidates.size() < most_columns; ++k) {
    if (std::ranges::count(layout.values, k) + std::ranges::count(layout.times, k) == 0)
      candidates.push_back({k});
  }
  const size_t rows = std::min(records.lines.size(), most_rows);
  size_t index = 0;
  for_each_row(text, layout.separator, [&](const Row& row) {
    if (index == rows || row.line != records.lines[index]) return;
    const std::string key = joined(records.ids.of_row[index], ' ', records.times.of_row[index], ' ');
    ++index;
    std::erase_if(candidates, [&](Candidate& each) {
      each.texts.add(cell_in(row, each.column), row.line);
      return !each.pairs.insert(std::hash<std::string>()(key + cell_in(row, each.column))).second ||
             each.texts.distinct.texts.size() > rows / 3;
    });
  });
  const auto best = std::ranges::min_element(
      candidates, {}, [](const Candidate& each) { return each.texts.distinct.texts.size(); });
  return best == candidates.end() ? "" : layout.name_of(best->column);
}

std::vector<double> numbers_among(const std::vector<std::string>& texts) {
  std::vector<double> numbers;
  for (const std::string& text : texts) {
    if (const std::optional<Amount> amount = amount_in(text)) numbers.push_back(amount->value);
  }
  return numbers;
}

}  // namespace rondel::cli
