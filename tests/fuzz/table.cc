// CSV, read as a table of numbers and as dated series. Any first lines of the input that start with "!" are
// the forecaster's options: a letter and then the value, as in "!tload" for --target load.
#include "csv/table.h"

#include <algorithm>
#include <cstdlib>

#include "csv/series.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// One of the intervals that a model may record.
Interval interval_numbered(unsigned char number) {
  const Interval intervals[] = {{Interval::Unit::number, 0.5},
                                {Interval::Unit::seconds, kSecondsInDay, {0, 1, 2, 3, 4}},
                                {Interval::Unit::seconds, 3600},
                                {Interval::Unit::months, 1, {}, 31},
                                {Interval::Unit::months, 1, {15, 28}, 31}};
  return intervals[number % std::size(intervals)];
}

struct Request {
  // Takes the options off the front of the input.
  explicit Request(std::string_view& input) {
    std::vector<std::string> others;
    while (input.size() > 1 && input[0] == '!') {
      const size_t end = std::min(input.find('\n', 2), input.size());
      const char letter = input[1];
      const std::string value(input.substr(2, end - 2));
      input.remove_prefix(std::min(end + 1, input.size()));
      if (letter == 't') options.columns.push_back(value);
      if (letter == 'c') others.push_back(value);
      if (letter == 'i') options.ids.push_back(value);
      if (letter == 'd') options.dates.push_back(value);
      if (letter == 'F') options.date_format = value;
      if (letter == 'm') options.missing.push_back(value);
      if (letter == 'r') options.real.push_back(value);
      if (letter == 'p') options.decimal = "point";
      if (letter == ',') options.decimal = "comma";
      if (letter == 'f') options.fill = value;
      if (letter == 'g') options.ignores_gaps = true;
      if (letter == 'o') options.read_as_first_release();
      if (letter == 'v') options.interval = interval_numbered(value[0]);
    }
    if (options.columns.empty()) options.columns.emplace_back(kAllColumns);
    targets = std::ssize(options.columns);
    options.columns.insert(options.columns.end(), others.begin(), others.end());
  }

  SeriesOptions options;
  int64_t targets;
};

// Series that are read must have a value or NaN for each step and column, and times that can be written.
void check_series(const SeriesFile& file) {
  if (file.series.empty() || file.targets < 1 || file.targets > std::ssize(file.names)) std::abort();
  file.interval.season();
  file.interval.text();
  for (const Series& series : file.series) {
    if (series.times.empty() || series.values.size() != series.times.size() * file.names.size()) std::abort();
    file.style.text(series.times.front());
    file.time_ahead(series, series.steps(), 24);
  }
}

}  // namespace
}  // namespace rondel::cli

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace rondel::cli;
  std::string_view text(data, size);
  const Request request(text);
  try {
    read_table(text);
  } catch (const rondel::Error&) {
    // As it should be.
  }
  try {
    check_series(parse_series(text, request.options, request.targets));
  } catch (const rondel::Error&) {
    // As it should be.
  }
  return 0;
}
