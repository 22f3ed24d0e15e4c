#include "csv/time_columns.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/text.h"

namespace rondel::cli {
namespace {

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
  TimeSearch(Layout& layout, std::vector<Row> rows, const std::string& format)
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
  std::vector<Row> rows_;
  const std::string& format_;
  std::vector<std::string> names_;
  std::vector<TimeKind> kinds_;
};

}  // namespace

bool is_timeless(const SeriesOptions& options) {
  return options.dates.size() == 1 && lower_case(options.dates[0]) == "none";
}

void find_time_columns(Layout& layout, std::vector<Row> rows, const SeriesOptions& options) {
  if (is_timeless(options)) return;
  TimeSearch times(layout, std::move(rows), options.date_format);
  if (options.dates.empty()) times.search();
  if (layout.times.empty()) {
    if (!options.date_format.empty()) fail("no column fits the date format ", options.date_format);
    return;
  }
  layout.time_kind = times.usual_kind([&](const Row& row) { return time_in(layout, row); });
  if (layout.time_kind == TimeKind::other)
    fail("column ", layout.label_of(layout.times[0]),
         " does not seem to hold times; give their form with --date-format, or their columns with --date");
}

void refuse_dates_as_columns(const std::vector<Row>& rows) {
  const auto ends_in_dates = [](const Row& row) {
    constexpr size_t enough = 6;
    return row.cells.size() >= enough &&
           std::ranges::all_of(std::span(row.cells).last(enough - 1), [](const std::string& cell) {
             return time_kind_of(cell) >= TimeKind::month_name || is_compact_date(cell);
           });
  };
  const auto header = std::ranges::find_if(rows, ends_in_dates);
  if (header != rows.end() && !ends_in_dates(rows.back()))
    fail("line ", header->line,
         " has a column for each date, and a row for each is expected; swap the file's rows and columns");
}

std::string time_in(const Layout& layout, const Row& row) {
  std::string text = trimmed(cell_in(row, layout.times[0]));
  for (const size_t column : std::span(layout.times).subspan(1)) {
    const std::string name = name_key(cell_in(layout.header, column));
    text.append(is_one_of(name, {"quarter", "week"}) ? joined(' ', name[0], ' ') : " ")
        .append(trimmed(cell_in(row, column)));
  }
  return text;
}

}  // namespace rondel::cli
