// Reading named columns of a CSV file as a time series, oldest row first.
#pragma once

#include <string>
#include <vector>

#include "rondel/tensor.h"

namespace rondel::cli {

// The columns that read_series was asked for.
struct Series {
  Tensor values;                   // float32 [rows, names]
  std::vector<std::string> names;  // as the file spells them
};

// Reads the columns with these names, which match in any letter case. Other columns may hold anything; if one
// holds dates with the newest first, the rows are reversed. Errors give the line and the column.
Series read_series(const std::string& path, const std::vector<std::string>& names);

}  // namespace rondel::cli
