// A CSV file that is all numbers, below any title and header.
#pragma once

#include <string_view>

#include "rondel/tensor.h"

namespace rondel::cli {

// float64 [rows, columns]. Throws, with the line and the column, for a cell that is missing or is no number.
Tensor read_table(std::string_view text);

}  // namespace rondel::cli
