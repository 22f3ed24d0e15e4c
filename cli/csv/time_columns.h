// Finding which columns of a CSV file hold the time, and putting a row's time together from them.
#pragma once

#include "csv/layout.h"

namespace rondel::cli {

// Whether the options say that the file has no time, with --date none.
bool is_timeless(const SeriesOptions& options);

// Sets the layout's `time_kind` from the file's first rows, and its `times` unless the options name them.
void find_time_columns(Layout& layout, std::vector<Row> rows, const SeriesOptions& options);

// Throws if the dates run along a header, and not down a column.
void refuse_dates_as_columns(const std::vector<Row>& rows);

// The cells of a row that make up its time, as one text.
std::string time_in(const Layout& layout, const Row& row);

}  // namespace rondel::cli
