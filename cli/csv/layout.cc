#include "csv/layout.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "csv/amounts.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

using Rows = std::vector<Row>;

std::string name_key(const std::string& name) { return trimmed(case_folded(name)); }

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

// The rows of the first megabyte, or of the first 30 lines if those are longer.
Rows first_rows(std::string_view text, char separator) {
  size_t end = 0;
  for (int lines = 0; end < text.size() && (lines < 30 || (end < (1 << 20) && lines < 2000)); ++lines)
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
    known += known.size() < 500 ? joined(known.empty() ? "" : ", ", cell) : "";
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
  const NameIndex index(widest);
  const auto lacking = std::ranges::find_if(names, [&](const std::string& name) { return !index.has(name); });
  fail_for_lack_of(lacking == names.end() ? names[0] : *lacking, widest);
}

bool is_one_of(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

// Whether a column's name, or one word of it, says that it holds the time.
bool names_time(const std::string& name) {
  std::string word;
  for (const char letter : name + " ") {
    if (std::isalpha(letter & 0x7F) != 0) {
      word += letter;
    } else if (is_one_of(std::exchange(word, {}),
                         {"date", "datetime", "timestamp", "datum", "fecha", "unix", "unixtime"})) {
      return true;
    }
  }
  return name.starts_with("time ") || name.starts_with("time(") ||
         is_one_of(name, {"time", "t", "ts", "ds", "step", "timestep", "time_step", "time_idx", "time_s",
                          "epoch", "period", "year", "month", "week", "day", "hour", "jahr", "zeit"});
}

// Finds the columns of the time, by what most of the first rows hold in each.
class TimeSearch {
 public:
  TimeSearch(Layout& layout, Rows rows, const std::string& format)
      : layout_(layout), rows_(std::move(rows)), format_(format) {
    std::erase_if(rows_, [&](const Row& row) { return row.line <= layout.header.line; });
    rows_.resize(std::min<size_t>(rows_.size(), 200));
  }

  TimeKind usual_kind(const std::function<std::string(const Row&)>& cell_of) const {
    std::map<TimeKind, size_t> counts;
    for (const Row& row : rows_) {
      const std::string cell = cell_of(row);
      const bool is_date = (!format_.empty() && fits_format(cell, format_)) || is_compact_date(cell);
      ++counts[is_date ? TimeKind::date : time_kind_of(cell)];
    }
    if (counts[TimeKind::date_and_clock] > 0)
      counts[TimeKind::date_and_clock] += std::exchange(counts[TimeKind::date], 0);
    return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  }

  void search() {
    std::vector<bool> is_taken(layout_.width);
    for (const auto* const columns : {&layout_.values, &layout_.ids}) {
      for (const size_t k : *columns) is_taken[k] = true;
    }
    for (size_t k = 0; k < layout_.width; ++k) {
      names_.push_back(name_key(cell_in(layout_.header, k)));
      kinds_.push_back(is_taken[k] ? TimeKind::other
                                   : usual_kind([&](const Row& row) { return cell_in(row, k); }));
    }
    if (!find_dates() && !find_parts()) find_count();
  }

 private:
  size_t distinct_in(size_t column) const {
    std::set<std::string_view> cells;
    for (const Row& row : rows_) cells.insert(cell_in(row, column));
    return cells.size();
  }
  bool add_named(std::initializer_list<std::string_view> names) {
    const auto found =
        std::ranges::find_if(names_, [&](const std::string& name) { return is_one_of(name, names); });
    if (found != names_.end()) layout_.times.push_back(found - names_.begin());
    return found != names_.end();
  }
  void add_hour_and_minute() {
    if (add_named({"hour", "hr", "hh", "stunde"})) add_named({"minute", "mm"});
  }

  // Of several columns of dates, the time is the one that varies most. A time of day may stand beside it.
  bool find_dates() {
    std::pair<size_t, bool> best;
    for (size_t k = 0; k < kinds_.size(); ++k) {
      if (kinds_[k] < TimeKind::date) continue;
      const std::pair rank(distinct_in(k), names_time(names_[k]));
      if (rank > best) std::tie(best, layout_.times) = std::pair(rank, std::vector{k});
    }
    if (layout_.times.empty()) return false;
    if (kinds_[layout_.times[0]] == TimeKind::date && 4 * best.first <= 3 * rows_.size() && !add_clock())
      add_hour_and_minute();
    return true;
  }
  bool add_clock() {
    for (size_t k = 0; k < kinds_.size(); ++k) {
      // A time of day such as 18.00.00 may not be recognised from its cells, so the column's name counts too.
      const bool is_named = is_one_of(names_[k], {"time", "zeit", "uhrzeit", "heure", "hora"});
      if (k == layout_.times[0] || (kinds_[k] != TimeKind::clock && !is_named)) continue;
      layout_.times.push_back(k);
      return true;
    }
    return false;
  }

  bool find_parts() {
    if (!add_named({"year", "yyyy", "jahr"})) return false;
    if (add_named({"month", "mo", "monat"})) {
      if (add_named({"day", "dy", "dd", "tag"}) && !add_clock()) add_hour_and_minute();
    } else if (!add_named({"quarter", "week"})) {
      layout_.times.clear();
    }
    return !layout_.times.empty();
  }

  void find_count() {
    size_t best = 0;
    for (size_t k = 0; k < kinds_.size(); ++k) {
      const bool may_be_time =
          kinds_[k] == TimeKind::clock || (kinds_[k] != TimeKind::other && names_time(names_[k]));
      if (may_be_time && distinct_in(k) > best)
        std::tie(best, layout_.times) = std::pair(distinct_in(k), std::vector{k});
    }
    layout_.is_time_certain = false;
  }

  Layout& layout_;
  Rows rows_;
  const std::string& format_;
  std::vector<std::string> names_;
  std::vector<TimeKind> kinds_;
};

}  // namespace

const std::string& cell_in(const Row& row, size_t column) {
  static const std::string empty;
  return column < row.cells.size() ? row.cells[column] : empty;
}

std::string Layout::name_of(size_t column) const {
  const std::string name = trimmed(cell_in(header, column));
  return name.empty() ? std::to_string(column + 1) : name;
}

std::string Layout::label_of(size_t column) const {
  return cell_in(header, column).empty() ? name_of(column) : joined(column + 1, " (", name_of(column), ')');
}

std::string Layout::time_in(const Row& row) const {
  std::string text = trimmed(cell_in(row, times[0]));
  for (const size_t column : std::span(times).subspan(1)) {
    const std::string name = name_key(cell_in(header, column));
    text.append(is_one_of(name, {"quarter", "week"}) ? joined(' ', name[0], ' ') : " ")
        .append(trimmed(cell_in(row, column)));
  }
  return text;
}

Layout find_layout(std::string_view text, const SeriesOptions& options) {
  const bool is_timeless = options.dates.size() == 1 && lower_case(options.dates[0]) == "none";
  const std::vector<std::string> dates = is_timeless ? std::vector<std::string>() : options.dates;
  std::vector<std::string> names;
  for (const auto* const list : {&options.columns, &options.ids, &dates})
    std::ranges::copy_if(*list, std::back_inserter(names),
                         [](const std::string& name) { return !numbered(name); });
  Layout layout = names.empty() ? layout_by_number(text) : layout_by_name(text, names);

  const NameIndex index(layout.header);
  const auto columns_of = [&](const std::vector<std::string>& list) {
    std::vector<size_t> columns;
    for (const std::string& name : list) {
      const std::optional<size_t> column = index.has(name) ? index.find(name) : numbered(name);
      if (*column >= layout.width)
        fail("there is no column ", name, "; it has ", layout.width, ", which count from 1");
      columns.push_back(*column);
    }
    return columns;
  };
  layout.values = columns_of(options.columns);
  layout.ids = columns_of(options.ids);
  layout.times = columns_of(dates);
  TimeSearch times(layout, first_rows(text, layout.separator), options.date_format);
  if (options.dates.empty()) times.search();
  if (layout.times.empty()) {
    if (!options.date_format.empty() && !is_timeless)
      fail("no column fits the date format ", options.date_format);
    return layout;
  }
  layout.time_kind = times.usual_kind([&](const Row& row) { return layout.time_in(row); });
  if (layout.time_kind == TimeKind::other)
    fail("column ", layout.label_of(layout.times[0]),
         " does not seem to hold times; give their form with --date-format, or their columns with --date");
  return layout;
}

}  // namespace rondel::cli
