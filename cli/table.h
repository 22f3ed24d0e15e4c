// CSV as people save it: with commas, semicolons, tabs or spaces between the cells, with decimal commas, a
// byte-order mark, quotes, empty rows, and a title or a header above the numbers.
#pragma once

#include <string_view>

#include "rondel/tensor.h"

namespace rondel::cli {

// float64 [rows, columns]. Throws, with the line and the column, for a cell that is missing or is no number.
Tensor read_table(std::string_view text);

}  // namespace rondel::cli
