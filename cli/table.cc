#include "table.h"

#include <algorithm>

#include "rows.h"
#include "text.h"

namespace rondel::cli {
namespace {

// As pandas writes for columns that have no names.
bool counts_from_zero(const std::vector<std::string>& cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return cells.size() > 1;
}

}  // namespace

Tensor read_table(std::string_view text) {
  text = plain_text(text, "audio, CSV, .npy or safetensors");
  std::vector<double> values;
  size_t width = 0;
  Row header;
  bool may_be_names = false;
  const char separator = separator_of(text);
  NumberReader numbers;
  for_each_row(text, separator, [&](const Row& row) {
    row.check_quotes();
    const bool is_comment = row.cells[0].starts_with('#') && is_name(row.cells[0]);
    const bool is_heading =
        is_comment || (std::ranges::all_of(row.cells, is_name) && !row.cells.back().empty());
    // A title may have numbers among its words, if they are cells.
    if (values.empty() && (is_heading || (separator == ' ' && is_name(row.cells[0]))))
      return void(header = is_comment ? header : row);
    if (values.empty()) {
      width = row.cells.size();
      may_be_names = header.cells.empty() && counts_from_zero(row.cells);
      if (header.cells.size() == 1 && width == 2 && separator == ',' &&
          text.find('.') == std::string_view::npos)
        fail("line ", row.line,
             " has a comma, and the header one name: write decimal points, or a name for each column");
      if (header.cells.size() > 1 && header.cells[0].empty())
        fail("line ", header.line,
             ": the first column has no name; if it numbers the rows, save the file without it");
      if (separator != ' ' && header.cells.size() > width)
        fail("line ", row.line, " has ", width, " values, and the header ", header.cells.size(), " names");
    }
    if (row.cells.size() != width)
      fail("line ", row.line, " has ", row.cells.size(), " values, expected ", width,
           " as the first row of numbers has");
    for (size_t column = 0; column < width; ++column)
      values.push_back(numbers.read(row.cells[column], row.line, std::to_string(column + 1)));
  });
  numbers.check_marks(separator);
  if (values.empty()) fail("it has no numbers");
  if (may_be_names && text.find('.') != std::string_view::npos)
    fail(
        "the first row is 0, 1, ..., which may be a header: name the columns, or write the row with decimal "
        "points");
  return Tensor::borrow(values.data(),
                        {std::ssize(values) / static_cast<int64_t>(width), static_cast<int64_t>(width)})
      .clone();
}

}  // namespace rondel::cli
