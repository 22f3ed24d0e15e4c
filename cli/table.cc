#include "table.h"

#include <csv.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "text.h"

namespace rondel::cli {
namespace {

struct Row {
  int64_t line = 1;
  std::vector<std::string> cells;
};

// Calls visit(row) for each that is not empty. Empty cells at its end are left out.
void for_each_row(std::string_view text, char separator, const std::function<void(const Row&)>& visit) {
  struct Reading {
    const std::function<void(const Row&)>& visit;
    char separator;
    Row row = {};
    int64_t next_line = 1;
    int last_end = 0;
    std::exception_ptr error = {};
  } reading{visit, separator};
  const auto on_cell = [](void* bytes, size_t size, void* context) {
    auto& state = *static_cast<Reading*>(context);
    if (size > 0 || state.separator != ' ') state.next_line += std::ranges::count(state.row.cells.emplace_back(static_cast<const char*>(bytes), size), '\n');
  };
  const auto on_row = [](int end, void* context) {
    auto& state = *static_cast<Reading*>(context);
    std::vector<std::string>& cells = state.row.cells;
    const bool ends_pair = std::exchange(state.last_end, end) == '\r' && end == '\n' && cells.empty();
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    try {
      if (!cells.empty() && !state.error) state.visit(state.row);
    } catch (...) {
      state.error = std::current_exception();  // it may not pass through C
    }
    cells.clear();
    state.row.line = state.next_line += ends_pair ? 0 : 1;
  };
  csv_parser parser;
  csv_init(&parser, CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  if (csv_parse(&parser, text.data(), text.size(), on_cell, on_row, &reading) != text.size()) fail("line ", reading.row.line, ": ", csv_strerror(csv_error(&parser)));
  csv_fini(&parser, on_cell, on_row, &reading);
  if (reading.error) std::rethrow_exception(reading.error);
}

// The first that the last line has, which is a line of numbers.
char separator_of(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n,;") + 1);
  std::string_view line = text.substr(text.find_last_of("\r\n") + 1);
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  for (const char separator : {'\t', ';', ',', ' '}) {
    if (line.find(separator) != std::string_view::npos) return separator;
  }
  return ',';
}

std::optional<double> cell_value(std::string cell) {
  if (cell.find('.') == std::string::npos) std::ranges::replace(cell, ',', '.');
  return number_in(cell);
}

// As pandas writes for columns that have no names.
bool counts_from_zero(const std::vector<std::string>& cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return cells.size() > 1;
}

}  // namespace

Tensor read_table(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail("it is UTF-16; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.find('\0') != std::string_view::npos) fail("it is not audio, CSV, .npy or safetensors");
  std::vector<double> values;
  size_t width = 0;
  Row header;
  bool may_be_names = false;
  for_each_row(text, separator_of(text), [&](const Row& row) {
    const auto is_word = [](const std::string& cell) { return cell.empty() || !cell_value(cell); };
    const bool is_title = row.cells.size() == 1 || row.cells[0].starts_with('#');
    if (values.empty() && (std::ranges::all_of(row.cells, is_word) || (is_title && is_word(row.cells[0])))) return void(header = row);
    if (values.empty()) {
      width = row.cells.size();
      may_be_names = header.cells.empty() && counts_from_zero(row.cells);
      if (header.cells.size() == 1 && width == 2 && separator_of(text) == ',' && text.find('.') == std::string_view::npos)
        fail("line ", row.line, " has a comma, and the header one name: write decimal points, or a name for each column");
      if (header.cells.size() > 1 && header.cells[0].empty()) fail("line ", header.line, ": the first column has no name; if it numbers the rows, save the file without it");
    }
    if (row.cells.size() != width) fail("line ", row.line, " has ", row.cells.size(), " values, expected ", width, " as the first row of numbers has");
    for (size_t column = 0; column < width; ++column) {
      const std::string& cell = row.cells[column];
      const std::optional<double> value = cell_value(cell);
      if (!value) fail("line ", row.line, ", column ", column + 1, ": ", cell.empty() ? "the value is missing" : joined('"', cell.substr(0, 60), "\" is not a number"));
      values.push_back(*value);
    }
  });
  if (values.empty()) fail("it has no numbers");
  if (may_be_names && text.find('.') != std::string_view::npos) fail("the first row is 0, 1, ..., which may be a header: name the columns, or write the row with decimal points");
  return Tensor::borrow(values.data(), {std::ssize(values) / static_cast<int64_t>(width), static_cast<int64_t>(width)}).clone();
}

}  // namespace rondel::cli
