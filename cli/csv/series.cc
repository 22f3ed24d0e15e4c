#include "csv/series.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "csv/amounts.h"
#include "csv/grid.h"
#include "csv/records.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

std::string counted(int64_t count, const char* noun) {
  return joined(count, ' ', noun, count == 1 ? "" : "s");
}

double fill_value(const std::string& fill) {
  if (fill.empty() || lower_case(fill) == "missing") return NAN;
  const double value = number_in(fill).value_or(NAN);
  if (!std::isfinite(static_cast<float>(value)))
    fail("--fill is \"", excerpt(fill), "\", expected a number or missing");
  return value;
}

// Sorts a file's records into series, and lays each out on the grid of its interval.
class SeriesBuilder {
 public:
  SeriesBuilder(std::string_view text, const SeriesOptions& options)
      : text_(text),
        options_(options),
        layout_(find_layout(text, options)),
        records_(read_records(text, layout_, options)),
        fill_(fill_value(options.fill)) {}

  SeriesFile build(int64_t targets) {
    // One name may stand for many targets.
    file_.targets = targets + std::ssize(layout_.values) - std::ssize(options_.columns);
    for (const size_t column : layout_.values) file_.names.push_back(layout_.name_of(column));
    for (std::set<std::string> seen; const std::string& name : layout_.header.cells) {
      if (!seen.insert(name_key(name)).second) file_.shared_keys.insert(name_key(name));
    }
    file_.notes = records_.notes;
    file_.ignores_gaps = options_.ignores_gaps;
    groups_.resize(records_.ids.texts.size());
    for (size_t row = 0; row < records_.lines.size(); ++row) groups_[records_.ids.of_row[row]].push_back(row);
    std::ranges::sort(groups_, {}, [&](const Group& rows) -> const std::string& { return id_of(rows); });
    note_alike_ids();

    if (!layout_.times.empty()) read_the_times();
    if (file_.has_times) sort_by_time();
    drop_rows_without_targets();
    if (file_.has_times) choose_interval();
    if (!file_.has_times && !options_.fill.empty() && !options_.interval)
      fail("--fill needs a column of times; name it with --date");
    if (!file_.has_times) file_.style = {};
    if (options_.refuses_doubts) refuse_markers();
    for (const Group& rows : groups_) lay_out(rows);
    note_what_is_missing();
    return std::move(file_);
  }

 private:
  using Group = std::vector<size_t>;  // the rows of one series

  const std::string& id_of(const Group& rows) const {
    return records_.ids.texts[records_.ids.of_row[rows[0]]];
  }
  std::span<const std::vector<double>> targets() const {
    return std::span(records_.columns).first(file_.targets);
  }
  static std::vector<double> values_in(const std::vector<double>& column, const Group& rows) {
    std::vector<double> values(rows.size());
    std::ranges::transform(rows, values.begin(), [&](size_t row) { return column[row]; });
    return values;
  }
  double time_of(size_t row) const { return times_[records_.times.of_row[row]]; }
  std::string place_of(size_t row) const {
    return joined("line ", records_.lines[row], ": the time \"",
                  excerpt(records_.times.texts[records_.times.of_row[row]]), '"');
  }

  // Ids are kept as they are spelt, as "aB" and "Ab" may be two products. But one may be a slip.
  void note_alike_ids() {
    std::unordered_map<std::string, std::string_view> spellings;
    for (size_t k = 0; const std::string& id : records_.ids.texts) {
      const int64_t line = records_.ids.first_lines[k++];
      const auto [other, is_new] = spellings.try_emplace(name_key(id), id);
      if (is_new) continue;
      file_.notes.push_back(joined("line ", line, ": the id \"", excerpt(id), "\" is spelt almost as \"",
                                   excerpt(other->second), "\" is, and is taken as another series"));
      return;
    }
  }

  // Gives up a time column that repeats, as the day of the month does. It still shows which way the rows run.
  void use_row_order() {
    int64_t rises = 0;
    int64_t falls = 0;
    for (const Group& rows : groups_) {
      for (size_t k = 1; k < rows.size(); ++k) {
        rises += time_of(rows[k]) > time_of(rows[k - 1]) ? 1 : 0;
        falls += time_of(rows[k]) < time_of(rows[k - 1]) ? 1 : 0;
      }
    }
    const std::string lack = joined("column ", layout_.label_of(layout_.times[0]), " does not tell the time");
    // A cycle of three or more values rises about twice as often as it falls, or more.
    if (4 * falls > 3 * rises && options_.refuses_doubts)
      fail(lack,
           ", and it falls, so the newest row may be first. Name all the columns of the time with --date, or "
           "put the oldest row first and add --date none");
    file_.has_times = false;
    file_.notes.push_back(lack + ", so the first row is taken as the oldest");
  }

  void read_the_times() {
    const DistinctTexts& cells = records_.times;
    // In "Jan 21" the number is a year if the month changes from row to row, and otherwise a day of no year.
    if (layout_.time_kind == TimeKind::month_name && options_.date_format.empty()) {
      const auto month = [](std::string text) {
        return std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; }), text;
      };
      const auto day = [](std::string text) {
        std::erase_if(text, [](char c) { return c < '0' || c > '9'; });
        return number_in(text).value_or(0);
      };
      if (std::ranges::adjacent_find(cells.texts, {}, month) != cells.texts.end()) {
        std::ranges::transform(cells.texts, std::back_inserter(times_), day);
        return use_row_order();
      }
    }
    const auto place = [&](size_t k) {
      return joined("line ", cells.first_lines[k], ", column ", layout_.label_of(layout_.times[0]), ": \"",
                    excerpt(cells.texts[k]), '"');
    };
    Times times =
        read_times(cells.texts, lower_case(layout_.name_of(layout_.times[0])), options_.date_format, place);
    times_ = std::move(times.values);
    file_.style = times.style;
    file_.has_times = true;
    // Times of day that pass midnight cannot be sorted.
    const Group& first = groups_[0];
    const auto time = [&](size_t row) { return time_of(row); };
    if (layout_.time_kind == TimeKind::clock && !std::ranges::is_sorted(first, {}, time) &&
        !std::ranges::is_sorted(first, std::greater(), time))
      use_row_order();
  }

  // The first two rows of a series that have one time, bar the hour that repeats once a year as clocks go
  // back.
  std::optional<std::pair<size_t, size_t>> first_repeat(const Group& rows) const {
    std::optional<double> change;
    for (size_t k = 1; k < rows.size(); ++k) {
      const double time = time_of(rows[k]);
      if (time != time_of(rows[k - 1])) continue;
      const bool is_hourly = (k > 1 && time - time_of(rows[k - 2]) <= 3600) ||
                             (k + 1 < rows.size() && time_of(rows[k + 1]) - time <= 3600);
      if (!change || time - *change > 300 * kSecondsInDay) change = time;
      if (!file_.style.has_clock || !is_hourly || !may_repeat_with_clocks(time) || time - *change >= 3600 ||
          (k > 1 && time == time_of(rows[k - 2])))
        return std::pair(rows[k - 1], rows[k]);
    }
    return {};
  }

  // `id` names a column under which no time would repeat, if there is one.
  std::string advice_on_repeat(const std::string& id) const {
    if (!id.empty())
      return joined("The file seems to have several series: tell them apart with ",
                    layout_.ids.empty() ? "" : "a further ", "--id \"", id, '"');
    return joined(layout_.ids.empty()
                      ? "If the file has several series, name the column that tells them apart with --id"
                      : "Both rows are of one series, so remove one or add them up",
                  "; or take each row as a step with --ignore-gaps");
  }

  void sort_by_time() {
    std::vector<Group> sorted = groups_;
    for (Group& rows : sorted) {
      if (time_of(rows.front()) > time_of(rows.back())) std::ranges::reverse(rows);
      std::ranges::stable_sort(rows, {}, [&](size_t row) { return time_of(row); });
      const auto repeat = first_repeat(rows);
      if (!repeat || (options_.ignores_gaps && layout_.is_time_certain)) continue;
      const std::string id = options_.ignores_gaps ? "" : likely_id(text_, layout_, records_);
      if (id.empty() && !layout_.is_time_certain) return use_row_order();
      fail(place_of(std::max(repeat->first, repeat->second)), " is also that of line ",
           records_.lines[std::min(repeat->first, repeat->second)], ". ", advice_on_repeat(id));
    }
    if (sorted != groups_) file_.notes.emplace_back("sorted the rows by time");
    groups_ = std::move(sorted);
  }

  // Rows that wait for their values, at the end of a series, are what is to be forecast.
  void drop_rows_without_targets() {
    const auto has_target = [&](size_t row) {
      return std::ranges::any_of(targets(), [&](const auto& column) { return !std::isnan(column[row]); });
    };
    int64_t dropped = 0;
    for (Group& rows : groups_) {
      if (std::ranges::none_of(rows, has_target)) continue;
      for (; !has_target(rows.back()); ++dropped) rows.pop_back();
    }
    if (dropped > 0)
      file_.notes.push_back("left out " + counted(dropped, "row") + " after the last value of a target");
  }

  void choose_interval() {
    std::vector<std::vector<double>> times;
    for (const Group& rows : groups_) {
      times.emplace_back(rows.size());
      std::ranges::transform(rows, times.back().begin(), [&](size_t row) { return time_of(row); });
      end_ = std::max(end_, times.back().back());
    }
    file_.interval = find_interval(times, file_.style.is_calendar, Spacing::usual);
    const GridFit fit(times, file_.interval);
    if (!file_.ignores_gaps && options_.interval) keep_models_interval(fit);
    if (!file_.ignores_gaps && !options_.interval) settle_sparse_rows(times, fit);
    file_.has_grid = !file_.ignores_gaps || fit.is_even();
    if (!file_.ignores_gaps) check_grid(times);
  }

  // `fit` is that of the file's own interval.
  void keep_models_interval(const GridFit& fit) {
    const Interval& wanted = *options_.interval;
    if ((wanted.unit == Interval::Unit::number) == file_.style.is_calendar) return;
    // A file of a few weeks does not show whether its steps are twice a month or every two weeks.
    const bool keeps_to_days = wanted.unit == Interval::Unit::months && !wanted.open.empty();
    const bool is_same = keeps_to_days ? std::abs(file_.interval.seconds() / wanted.seconds() - 1) < 0.2
                                       : wanted.unit == file_.interval.unit &&
                                             std::abs(file_.interval.size / wanted.size - 1) < 0.1;
    const bool shows_interval = fit.rows > std::ssize(groups_) && (options_.fill.empty() || fit.is_even());
    if (!is_same && shows_interval)
      fail("its rows are ", file_.interval.text(), ", and those that the model learnt from were ",
           wanted.text());
    file_.interval = wanted;
  }

  // Whether the rows where a column is zero seem to be left out. Series of different sizes together seem to
  // reach down to zero, so one must do so alone.
  bool lacks_zeros(const std::vector<double>& column) const {
    return is_mostly_positive(column) && std::ranges::any_of(groups_, [&](const Group& rows) {
             return comes_near_zero(values_in(column, rows));
           });
  }

  // Rows that are not evenly spaced may be some of the steps of a grid, as days with a sale are, or have no
  // grid.
  void settle_sparse_rows(const std::vector<std::vector<double>>& times, const GridFit& fit) {
    if (fit.is_even()) return;
    const Interval finest = find_interval(times, file_.style.is_calendar, Spacing::shortest);
    const GridFit finest_fit(times, finest);
    const bool is_finer = finest_fit.is_exact && !finest_fit.is_mostly_gaps();
    const bool has_grid = is_finer || !fit.is_irregular();
    const Interval grid = is_finer && fit.is_irregular() ? finest : file_.interval;
    if (!options_.fill.empty()) {
      if (!has_grid) fail("--fill needs rows that lie on evenly spaced steps, and have at least 5% of those");
      file_.interval = grid;
    } else if (has_grid &&
               std::ranges::any_of(targets(), [&](const auto& column) { return lacks_zeros(column); })) {
      fail("its steps are ", grid.text(),
           ", and many have no row. If those are zero, as sales may be, add --fill 0; if they are unknown, "
           "add --fill missing; or take each row as a step with --ignore-gaps");
    } else if (fit.is_irregular()) {
      file_.ignores_gaps = true;
      file_.notes.emplace_back("the times are not evenly spaced, so each row is taken as one step");
    }
  }

  void check_grid(const std::vector<std::vector<double>>& times) const {
    GridFit fit(times, file_.interval);
    const auto place = [&](const RowPlace& row) { return place_of(groups_[row.series][row.index]); };
    constexpr const char* advice = "; correct it, or take each row as a step with --ignore-gaps";
    if (fit.first_off)
      fail(place(*fit.first_off), " is out of step with the rest, which are ", file_.interval.text(), advice);
    if (fit.is_mostly_gaps() || fit.has_stray_end)
      fail(place(fit.after_longest_gap), " comes ", std::round(fit.longest_gap),
           " steps after the one before, and ",
           fit.has_stray_end ? "no row is near it" : "gaps are over the limit of 95% of all steps", advice);
    for (const std::vector<double>& series : times)
      fit.steps += static_cast<double>(steps_to_fill(series.back()));
    if (fit.is_mostly_gaps())
      fail("--fill ", options_.fill, " carries each series on to ", file_.style.text(end_),
           ", and gaps are then over the limit of 95% of all steps; leave out the series that have ended, or "
           "use --fill missing");
  }

  // If absent rows have a value, a series whose last row is at this time goes on to the end of the file.
  int64_t steps_to_fill(double time) const {
    if (std::isnan(fill_) || !file_.has_times || file_.ignores_gaps) return 0;
    const double steps = file_.interval.steps_between(time, end_);
    return steps > 0 ? static_cast<int64_t>(std::min(steps + 0.3, 1e9)) : 0;
  }

  void refuse_markers() const {
    const std::vector<double> real = numbers_among(options_.real);
    Group all(records_.lines.size());
    std::iota(all.begin(), all.end(), 0);
    for (size_t k = 0; k < records_.columns.size(); ++k) {
      if (const std::optional<double> marker = likely_marker(records_.columns[k], real))
        refuse_marker(*marker, k, all, "");
      if (groups_.size() == 1) continue;
      // One series' missing-value marker may be an ordinary value of a larger series, so check each alone.
      // Among many series some have a rare peak twice, so here only the usual markers count.
      for (const Group& rows : groups_) {
        const std::optional<double> marker = likely_marker(values_in(records_.columns[k], rows), real);
        if (marker && is_usual_marker(*marker))
          refuse_marker(*marker, k, rows, joined(" of \"", excerpt(id_of(rows)), '"'));
      }
    }
  }

  // `whose` names the series of the rows, if they are of one among several.
  [[noreturn]] void refuse_marker(double marker, size_t column, Group rows, const std::string& whose) const {
    std::erase_if(rows, [&](size_t row) { return records_.columns[column][row] != marker; });
    const std::string value = joined(std::setprecision(15), marker);
    fail("line ", records_.lines[std::ranges::min(rows)], ", column ",
         layout_.label_of(layout_.values[column]), ": ", value, " comes ", rows.size(),
         " times, far from all other values", whose, ". If it marks a missing value, add --missing ", value,
         "; if it is real, add --real ", value);
  }

  void add_absent_steps(Series& series, int64_t count) {
    const double before = series.times.back();
    for (int64_t k = 1; k <= count; ++k) {
      series.times.push_back(file_.interval.after(before, k));
      series.values.insert(series.values.end(), file_.targets, fill_);
      series.values.resize(series.times.size() * records_.columns.size(), NAN);
    }
    gaps_ += count > 0 ? 1 : 0;
    steps_in_gaps_ += count;
  }

  void lay_out(const Group& rows) {
    Series& series = file_.series.emplace_back(Series{id_of(rows)});
    const size_t width = records_.columns.size();
    for (const size_t row : rows) {
      const double time = file_.has_times ? time_of(row) : static_cast<double>(series.steps() + 1);
      const bool is_on_grid = !series.times.empty() && file_.has_times && !file_.ignores_gaps;
      const int64_t steps =
          is_on_grid ? std::llround(file_.interval.steps_between(series.times.back(), time)) : 1;
      if (steps > 1) add_absent_steps(series, steps - 1);
      if (steps > 0) series.times.push_back(time);
      series.values.resize(series.times.size() * width, NAN);
      for (size_t k = 0; k < width; ++k) {
        double& value = (series.values.end() - static_cast<int64_t>(width))[static_cast<int64_t>(k)];
        const double given = records_.columns[k][row];
        if (!std::isnan(given)) value = std::isnan(value) ? given : (value + given) / 2;
        missing_ += std::isnan(given) ? 1 : 0;
      }
      merged_ += steps == 0 ? 1 : 0;
    }
    add_absent_steps(series, steps_to_fill(series.times.back()));
    series.lowest.assign(width, NAN);
    for (size_t k = 0; k < series.values.size(); ++k)
      series.lowest[k % width] = std::fmin(series.lowest[k % width], series.values[k]);
  }

  void note_what_is_missing() {
    if (merged_ > 0)
      file_.notes.push_back("averaged " + counted(merged_, "time") + " that came twice as clocks went back");
    if (gaps_ > 0)
      file_.notes.push_back(counted(steps_in_gaps_, "step") +
                            (std::isnan(fill_) ? " missing" : " taken as " + options_.fill) + ", in " +
                            counted(gaps_, "gap"));
    for (size_t k = 0; k < records_.columns.size(); ++k) {
      if (std::ranges::all_of(records_.columns[k], [](double value) { return std::isnan(value); }))
        fail("column ", layout_.label_of(layout_.values[k]), " has no values");
    }
    if (missing_ > 0) file_.notes.push_back(counted(missing_, "value") + " missing");
  }

  std::string_view text_;
  const SeriesOptions& options_;
  Layout layout_;
  Records records_;
  SeriesFile file_;
  std::vector<Group> groups_;
  std::vector<double> times_;                           // of each distinct text
  double fill_;                                         // the targets' value at a step that has no row
  double end_ = std::numeric_limits<double>::lowest();  // the latest time
  int64_t missing_ = 0;
  int64_t merged_ = 0;
  int64_t gaps_ = 0;
  int64_t steps_in_gaps_ = 0;
};

}  // namespace

std::string SeriesFile::time_ahead(const Series& of, int64_t origin, int64_t ahead) const {
  return has_grid ? style.text(interval.after(of.times[origin - 1], ahead)) : std::to_string(origin + ahead);
}

SeriesFile parse_series(std::string_view bytes, const SeriesOptions& options, int64_t targets) {
  return SeriesBuilder(plain_text(bytes, "CSV"), options).build(targets);
}

}  // namespace rondel::cli
