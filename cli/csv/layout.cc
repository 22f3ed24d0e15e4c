#include "csv/layout.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "csv/amounts.h"
#include "csv/time_columns.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

using Rows = std::vector<Row>;

constexpr size_t kLongestLine = 2 << 20;  // bytes

// The number of a column from 0, if the name is one from 1.
std::optional<size_t> numbered(const std::string& name) {
  const std::optional<double> number = number_in(name);
  if (!number || !(*number >= 0 && *number < 1e9) || *number != std::floor(*number)) return {};
  return static_cast<size_t>(*number) - 1;
}

// Looks columns up by name in one row.
class NameIndex {
 public:
  explicit NameIndex(const Row& row) : row_(row) {
    for (size_t k = 0; k < row.cells.size(); ++k) columns_[name_key(row.cells[k])].push_back(k);
  }
  bool has(const std::string& name) const { return columns_.contains(name_key(name)); }
  // Of several that differ only in case, it takes the one that is spelt just so.
  std::optional<size_t> find(const std::string& name) const {
    if (!has(name)) return {};
    std::vector<size_t> alike = columns_.at(name_key(name));
    const size_t count = alike.size();
    if (count > 1) std::erase_if(alike, [&](size_t k) { return row_.cells[k] != name; });
    if (alike.size() != 1) fail("line ", row_.line, ": ", count, " columns are named \"", name, '"');
    return alike[0];
  }

 private:
  const Row& row_;
  std::unordered_map<std::string, std::vector<size_t>> columns_;
};

void check_line_lengths(std::string_view text) {
  for (size_t start = 0; text.size() - start > kLongestLine;) {
    const size_t end = text.substr(start, kLongestLine + 1).find_last_of("\r\n");
    if (end == std::string_view::npos)
      fail("line ", std::ranges::count(text.substr(0, start), '\n') + 1, " is longer than the limit of ",
           kLongestLine >> 20, " MB");
    start += end + 1;
  }
}

// The rows of the first megabyte. If the lines are long, it takes more, to have a few rows below the header.
Rows first_rows(std::string_view text, char separator) {
  size_t end = 0;
  for (int lines = 0; lines < 2000 && end < std::min(text.size(), lines < 30 ? 2 * kLongestLine : 1 << 20);
       ++lines)
    end = std::min(text.find_first_of("\r\n", end), text.size() - 1) + 1;
  Rows rows;
  for_each_row(text.substr(0, end), separator, [&](const Row& row) { rows.push_back(row); });
  return rows;
}

size_t usual_width(const Rows& rows) {
  std::map<size_t, size_t> counts{{0, 0}};
  for (const Row& row : rows) counts[row.width] += row.cells[0].starts_with('#') ? 0 : 1;
  const auto usual = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  return 2 * usual->second > rows.size() / 2 ? usual->first : 0;
}

bool is_data(const std::string& cell) { return amount_in(cell) || time_kind_of(cell) != TimeKind::other; }

// For columns that are given by number: the separator that cuts most rows alike, and any header.
Layout layout_by_number(std::string_view text) {
  Layout layout;
  for (const char separator : {';', '\t', '|', ',', ' '}) {
    const Rows rows = first_rows(text, separator);
    const size_t width = usual_width(rows);
    if (width <= layout.width) continue;
    layout = {.separator = separator, .width = width};
    const auto first = std::ranges::find_if(
        rows, [&](const Row& row) { return row.width == width && !row.cells[0].starts_with('#'); });
    bool is_header = counts_from_zero(first->cells);
    for (size_t k = 0; k < first->cells.size(); ++k) {
      const std::string& below = cell_in(rows[(first - rows.begin() + rows.size()) / 2], k);
      is_header = is_header || (!is_data(first->cells[k]) && !is_missing_mark(below) && is_data(below));
    }
    if (is_header) layout.header = *first;
    if (width > 1) break;
  }
  return layout;
}

[[noreturn]] void fail_for_lack_of(const std::string& name, const Row& header) {
  std::string known;
  for (const std::string& cell : header.cells)
    known += known.size() < 500 ? joined(known.empty() ? "" : ", ", excerpt(cell)) : "";
  if (known.empty())
    fail("it has no header, and so no column \"", name, "\"; give a column's number, from 1");
  fail("there is no column \"", name, "\"; line ", header.line, " has: ", known);
}

// The header is the widest of the first rows that has all the names, under any separator.
Layout layout_by_name(std::string_view text, const std::vector<std::string>& names) {
  Layout layout;
  Row widest;
  Row broken;
  for (const char separator : {';', '\t', ',', '|', ' '}) {
    if (separator == ' ' && layout.width > 0) break;
    for (const Row& row : first_rows(text, separator)) {
      if (row.has_stray_quote) broken = row;
      if (row.has_stray_quote || row.cells.size() <= layout.header.cells.size()) continue;
      if (separator != ' ' && row.cells.size() > widest.cells.size() &&
          std::isdigit(row.cells[0][0] & 0x7F) == 0 && !is_data(row.cells.back()))
        widest = row;
      const NameIndex index(row);
      if (std::ranges::all_of(names, [&](const std::string& name) { return index.has(name); }) &&
          (separator != ' ' || widest.cells.size() <= 1))
        layout = {separator, row, row.width};
    }
  }
  if (layout.width > 0) return layout;
  if (widest.cells.empty()) broken.check_quotes();
  for (const char separator : {';', '\t', ',', '|'}) refuse_dates_as_columns(first_rows(text, separator));
  const NameIndex index(widest);
  const auto lacking = std::ranges::find_if(names, [&](const std::string& name) { return !index.has(name); });
  fail_for_lack_of(lacking == names.end() ? names[0] : *lacking, widest);
}

// The names of the columns that have no other use, and mostly hold numbers. One that the header leaves
// without a name is taken for the numbers of the rows. `rows` are the first of `text`.
std::vector<std::string> other_columns_of_numbers(const Layout& layout, const Rows& rows,
                                                  std::string_view text) {
  struct Tally {
    int64_t numbers = 0;
    int64_t texts = 0;
  };
  std::vector<Tally> tallies(layout.width);
  std::vector<bool> is_counted(layout.width);
  for (size_t k = 0; k < layout.width; ++k)
    is_counted[k] = layout.header.line == 0 || !cell_in(layout.header, k).empty();
  for (const auto* const columns : {&layout.values, &layout.ids, &layout.times}) {
    for (const size_t k : *columns) is_counted[k] = false;
  }
  const auto count = [&](const Row& row) {
    if (row.line <= layout.header.line) return;
    for (size_t k = 0; k < std::min(row.cells.size(), layout.width); ++k) {
      if (is_counted[k] && !is_missing_mark(row.cells[k]))
        ++(amount_in(row.cells[k]) ? tallies[k].numbers : tallies[k].texts);
    }
  };
  std::ranges::for_each(rows, count);
  // A column that is empty so far may be a series that starts late, or a place for notes.
  for (size_t k = 0; k < layout.width; ++k)
    is_counted[k] = is_counted[k] && tallies[k].numbers + tallies[k].texts == 0;
  if (std::ranges::count(is_counted, true) > 0) for_each_row(text, layout.separator, count);

  std::vector<std::string> names;
  for (size_t k = 0; k < layout.width; ++k) {
    if (tallies[k].numbers > 0 && tallies[k].numbers >= tallies[k].texts) names.push_back(layout.name_of(k));
  }
  if (names.empty()) fail("it has no column of numbers to forecast");
  return names;
}

}  // namespace

std::string name_key(const std::string& name) { return trimmed(case_folded(name)); }

const std::string& cell_in(const Row& row, size_t column) {
  static const std::string empty;
  return column < row.cells.size() ? row.cells[column] : empty;
}

std::string Layout::name_of(size_t column) const {
  const std::string name = trimmed(cell_in(header, column));
  return name.empty() ? std::to_string(column + 1) : name;
}

std::string Layout::label_of(size_t column) const {
  return cell_in(header, column).empty() ? name_of(column)
                                         : joined(column + 1, " (", excerpt(name_of(column)), ')');
}

Layout find_layout(std::string_view text, const SeriesOptions& options) {
  check_line_lengths(text);
  const std::vector<std::string> dates = is_timeless(options) ? std::vector<std::string>() : options.dates;
  std::vector<std::string> names;
  for (const auto* const list : {&options.columns, &options.ids, &dates})
    std::ranges::copy_if(*list, std::back_inserter(names),
                         [](const std::string& name) { return !numbered(name) && name != kAllColumns; });
  Layout layout = names.empty() ? layout_by_number(text) : layout_by_name(text, names);

  const NameIndex index(layout.header);
  const auto columns_of = [&](const std::vector<std::string>& list) {
    std::vector<size_t> columns;
    for (const std::string& name : list) {
      const std::optional<size_t> column = index.has(name) ? index.find(name) : numbered(name);
      if (!column || *column >= layout.width)
        fail("there is no column ", name, "; it has ", layout.width, ", which count from 1");
      columns.push_back(*column);
    }
    return columns;
  };
  const bool wants_all = options.columns[0] == kAllColumns && !index.has(options.columns[0]);
  layout.values = columns_of({options.columns.begin() + (wants_all ? 1 : 0), options.columns.end()});
  layout.ids = columns_of(options.ids);
  layout.times = columns_of(dates);
  const Rows rows = first_rows(text, layout.separator);
  find_time_columns(layout, rows, options);
  if (layout.times.empty() && options.dates.empty()) refuse_dates_as_columns(rows);
  if (wants_all) {
    const std::vector<size_t> rest = columns_of(other_columns_of_numbers(layout, rows, text));
    layout.values.insert(layout.values.begin(), rest.begin(), rest.end());
  }
  return layout;
}

}  // namespace rondel::cli
