// Finding the separator, the header and the columns of a CSV file of time series, from its first rows.
#pragma once

#include "csv/rows.h"
#include "csv/series.h"

namespace rondel::cli {

struct Layout {
  // The header's name for a column, or else its number.
  std::string name_of(size_t column) const;
  // The column's number and name, for messages.
  std::string label_of(size_t column) const;

  char separator = ',';
  Row header = {.line = 0, .cells = {}};  // its line is 0 if there is none
  size_t width = 0;
  std::vector<size_t> values = {};
  std::vector<size_t> ids = {};
  std::vector<size_t> times = {};
  TimeKind time_kind = TimeKind::other;
  // False for a column whose values may be cyclic, such as one named "day", and so may not order the rows.
  bool is_time_certain = true;
};

Layout find_layout(std::string_view text, const SeriesOptions& options);

// A column's name in the form in which names are compared.
std::string name_key(const std::string& name);

// Empty if the row ends before this column.
const std::string& cell_in(const Row& row, size_t column);

}  // namespace rondel::cli
