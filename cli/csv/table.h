// A CSV file that is all numbers, below any title and header.
#pragma once

#include <string_view>

#include "rondel/tensor.h"

namespace rondel::cli {

// Returns the numbers as float64 [rows, columns]. Throws, with the line and the column, for a cell that is
// missing or is not a number.
Tensor read_table(std::string_view text);

}  // namespace rondel::cli
