// Reading named columns of a CSV file as time series: sorted, on an even grid of steps, with NaN where a
// value is missing.
#pragma once

#include <set>

#include "csv/dates.h"
#include "csv/interval.h"

namespace rondel::cli {

// As the first of the columns, this stands for all columns of numbers that are not otherwise named.
inline constexpr std::string_view kAllColumns = "*";

// What to read. A column is named in any letter case, or by its number from 1.
struct SeriesOptions {
  // For a model or a checkpoint of release 0.1, which took each row as a step and its values as they were.
  void read_as_first_release() {
    ignores_gaps = true;
    refuses_doubts = false;
  }

  std::vector<std::string> columns = {};
  std::vector<std::string> ids = {};    // the columns that tell series apart
  std::vector<std::string> dates = {};  // the columns of the time; none to find them, or "none"
  std::string date_format = {};
  std::vector<std::string> missing = {};  // values that stand for a missing one, beside the usual marks
  std::vector<std::string> real = {};     // far-out values that are data
  std::string decimal = {};               // "point" or "comma"; empty to find out
  std::string fill = {};  // the targets at steps that have no row: a number or "missing"; empty to find out
  bool ignores_gaps = false;   // each row is one step after the last, whatever its time
  bool refuses_doubts = true;  // such as a value that may mark a missing one, or rows that may run backwards
  std::optional<Interval> interval = {};  // that the times must have
};

struct Series {
  int64_t steps() const { return std::ssize(times); }

  std::string id;
  std::vector<double> times = {};
  std::vector<double> values = {};  // [steps, columns]
  std::vector<double> lowest = {};  // of each column; NaN if it has no values
};

struct SeriesFile {
  // The time that is `ahead` steps after the first `origin` steps of a series. Without a grid that is
  // unknown, and this gives the step's number.
  std::string time_ahead(const Series& of, int64_t origin, int64_t ahead) const;

  std::vector<std::string> names;   // of the columns, as the file spells them
  int64_t targets = 1;              // how many of the first columns are forecast
  std::vector<Series> series = {};  // in the order of their ids
  Interval interval = {};
  TimeStyle style = {};
  bool has_times = false;               // if not, the times are the numbers of the rows
  bool ignores_gaps = false;            // as asked, or because the times are irregular
  bool has_grid = false;                // whether the steps have times that are an interval apart
  std::vector<std::string> notes = {};  // on whatever was skipped, missing or changed
  // The folded names that several columns of the header have, as "t" and "T" do.
  std::set<std::string> shared_keys = {};
};

// Reads the bytes of a file. The first `targets` of the options' columns are those to forecast. Errors give
// the line and the column.
SeriesFile parse_series(std::string_view bytes, const SeriesOptions& options, int64_t targets);

}  // namespace rondel::cli
