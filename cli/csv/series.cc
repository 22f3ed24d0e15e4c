#include "csv/series.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <iostream>

#include "csv/dates.h"
#include "csv/rows.h"
#include "support/files.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// The index in `row` of each name; empty if any name is not there.
std::vector<size_t> columns_in(const Row& row, const std::vector<std::string>& names) {
  std::vector<size_t> columns;
  for (const std::string& name : names) {
    const auto& cells = row.cells;
    const auto is_alike = [&](const std::string& cell) {
      return lower_case(trimmed(cell)) == lower_case(trimmed(name));
    };
    const auto count = std::ranges::count_if(cells, is_alike);
    if (count == 0) return {};
    if (count > 1 && std::ranges::count(cells, name) != 1)
      fail("line ", row.line, ": ", count, " columns are named \"", name, '"');
    columns.push_back((count > 1 ? std::ranges::find(cells, name) : std::ranges::find_if(cells, is_alike)) -
                      cells.begin());
  }
  return columns;
}

struct Header {
  char separator = ',';
  Row row = {};
  std::vector<size_t> columns = {};
};

// The widest of the first rows that has all the names, under any separator.
Header find_header(std::string_view text, const std::vector<std::string>& names) {
  constexpr size_t most_bytes = 1 << 20;
  constexpr int64_t most_lines = 1000;
  Header best;
  Row widest;
  Row broken;
  for (const char separator : {';', '\t', ',', '|'}) {
    for_each_row(text.substr(0, most_bytes), separator, [&](const Row& row) {
      if (row.has_stray_quote && row.line <= most_lines) broken = row;
      if (row.has_stray_quote || row.line > most_lines) return;
      if (row.cells.size() > widest.cells.size() && is_name(row.cells.back())) widest = row;
      if (row.cells.size() > best.row.cells.size() && !columns_in(row, names).empty())
        best = {separator, row, columns_in(row, names)};
    });
  }
  if (!best.columns.empty()) return best;
  if (widest.cells.empty()) broken.check_quotes();
  if (widest.cells.empty()) fail("it has no header, and so no column \"", names[0], '"');
  std::string known;
  for (const std::string& cell : widest.cells)
    known += known.size() < 500 ? joined(known.empty() ? "" : ", ", cell) : "";
  const auto missing = std::ranges::find_if(
      names, [&](const std::string& name) { return columns_in(widest, {name}).empty(); });
  fail("there is no column \"", missing == names.end() ? names[0] : *missing, "\"; line ", widest.line,
       " has: ", known);
}

Series parse_series(std::string_view text, const std::vector<std::string>& names) {
  const Header header = find_header(text, names);
  const size_t width = header.row.cells.size();
  std::vector<std::string> labels;
  std::vector<std::string> spelt;
  for (const size_t column : header.columns)
    labels.push_back(joined(column + 1, " (", spelt.emplace_back(trimmed(header.row.cells[column])), ")"));
  std::vector<float> values;
  NumberReader numbers;
  std::vector<DateOrder> orders;
  orders.reserve(width);
  for (const std::string& name : header.row.cells) orders.emplace_back(name, std::ssize(orders) + 1);
  bool ends_in_number = false;  // a last column of notes may be left out where it is empty
  LineGaps gaps;
  for_each_row(text, header.separator, [&](const Row& row) {
    row.check_quotes();
    if (row.line <= header.row.line) return;
    if (row.cells.size() > width || (row.width < width && ends_in_number))
      fail("line ", row.line, " has ", row.cells.size(), " values, and the header ", width, " names");
    if (values.empty()) ends_in_number = row.cells.size() == width && !is_name(row.cells.back());
    if (width == 1) gaps.add(row.line);
    for (size_t k = 0; k < labels.size(); ++k) {
      const std::string cell = header.columns[k] < row.cells.size() ? row.cells[header.columns[k]] : "";
      const double value = numbers.read(cell, row.line, labels[k]);
      if (std::abs(value) > FLT_MAX)
        fail("line ", row.line, ", column ", labels[k], ": \"", cell, "\" is too large");
      values.push_back(static_cast<float>(value));
    }
    for (size_t column = 0; column < width; ++column) {
      if (std::ranges::count(header.columns, column) == 0)
        orders[column].add(column < row.cells.size() ? row.cells[column] : "", row.line);
    }
  });
  numbers.check_marks(header.separator);
  const auto count = std::ssize(names);
  const Tensor table = Tensor::borrow(values.data(), {std::ssize(values) / count, count});
  if (!DateOrder::falls(orders)) return {table.clone(), spelt};
  std::cerr << "rondel: the newest row is first, so the rows are taken from the last\n";
  return {Tensor(table.storage(), table.shape(), table.dtype(), {-count, 1}, table.numel() - count).clone(),
          spelt};
}

}  // namespace

Series read_series(const std::string& path, const std::vector<std::string>& names) {
  try {
    return parse_series(plain_text(read_all(path, "the data"), "CSV"), names);
  } catch (const Error& error) {
    fail(path, ": ", error.what());
  }
}

}  // namespace rondel::cli
