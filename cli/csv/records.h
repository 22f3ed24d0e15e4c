// The rows of data in a CSV file of time series, in the file's order, without the headings and notes around
// them.
#pragma once

#include "csv/layout.h"

namespace rondel::cli {

// The distinct texts of a column, in the order in which they first come.
struct DistinctTexts {
  std::vector<std::string> texts;
  std::vector<int64_t> first_lines;
  std::vector<uint32_t> of_row;  // the index of each row's text
};

struct Records {
  std::vector<int64_t> lines;
  DistinctTexts ids;
  DistinctTexts times;
  std::vector<std::vector<double>> columns;
  std::vector<std::string> notes;
};

Records read_records(std::string_view text, const Layout& layout, const SeriesOptions& options);

// The name of the column with the fewest values under which no time repeats; empty if there is none.
std::string likely_id(std::string_view text, const Layout& layout, const Records& records);

// The numbers among the texts of a flag such as --missing.
std::vector<double> numbers_among(const std::vector<std::string>& texts);

}  // namespace rondel::cli
