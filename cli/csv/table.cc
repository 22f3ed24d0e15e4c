#include "csv/table.h"

#include <algorithm>

#include "csv/rows.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// A spreadsheet's errors start with # too, as #NV and #### do, but they have no lower-case letter.
bool is_comment_row(const std::vector<std::string>& cells) {
  if (!cells[0].starts_with('#') || !is_name(cells[0])) return false;
  const auto has_lower_case = [](const std::string& cell) {
    return std::ranges::any_of(cell, [](unsigned char letter) { return std::islower(letter) != 0; });
  };
  return cells[0] == "#" || cells[0].starts_with("# ") || std::ranges::any_of(cells, has_lower_case);
}

// The rows of text above the numbers, bar comments, are a title and then a header. Text under a row that is
// as wide as the table may instead be readings that failed, and skipping those would move every later row.
void check_headings(const std::vector<Row>& headings, const Row& first) {
  const auto refuse = [](const Row& row) {
    fail("line ", row.line, ": \"", excerpt(row.cells[0]),
         "\" is not a number; if that line is a heading, remove it or start it with #");
  };
  if (headings.empty()) return;
  const Row& last = headings.back();
  const bool repeats =
      last.cells.size() > 1 && std::ranges::count(last.cells, last.cells[0]) == std::ssize(last.cells);
  const Row* header = nullptr;
  for (const Row& row : headings) {
    // Empty lines set a title apart, unless the file has them between all its rows.
    if (header != nullptr && row.line - header->line <= first.line - last.line) refuse(row);
    header = row.cells.size() >= first.cells.size() ? &row : nullptr;
  }
  if (repeats) refuse(last);
}

}  // namespace

Tensor read_table(std::string_view text) {
  text = plain_text(text, "audio, CSV, .npy or safetensors");
  std::vector<double> values;
  size_t width = 0;
  std::vector<Row> headings;
  LineGaps gaps;
  bool may_be_names = false;
  const char separator = separator_of(text);
  NumberReader numbers;
  for_each_row(text, separator, [&](const Row& row) {
    row.check_quotes();
    const bool is_comment = is_comment_row(row.cells);
    const bool is_heading =
        is_comment || (std::ranges::all_of(row.cells, is_name) && !row.cells.back().empty());
    // A title may have numbers among its words, if they are cells.
    if (values.empty() && (is_heading || (separator == ' ' && is_name(row.cells[0]))))
      return is_comment ? void() : headings.push_back(row);
    if (values.empty()) {
      check_headings(headings, row);
      const Row header = headings.empty() ? Row() : headings.back();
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
    if (width == 1) gaps.add(row.line);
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
