// Named columns of a CSV file, in the order of time.
#pragma once

#include <string>
#include <vector>

#include "rondel/tensor.h"

namespace rondel::cli {

struct Series {
  Tensor values;                   // float32 [rows, names]
  std::vector<std::string> names;  // as the file spells them
};

// Names match in any letter case. Other columns may hold anything; if one holds dates
// and they fall, the rows are turned round. Errors give the line and the column.
Series read_series(const std::string& path, const std::vector<std::string>& names);

}  // namespace rondel::cli
