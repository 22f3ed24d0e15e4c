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
    if (size > 0 || state.separator != ' ')
      state.next_line +=
          std::ranges::count(state.row.cells.emplace_back(static_cast<const char*>(bytes), size), '\n');
  };
  const auto on_row = [](int end, void* context) {
    auto& state = *static_cast<Reading*>(context);
    std::vector<std::string>& cells = state.row.cells;
    const bool ends_pair = std::exchange(state.last_end, end) == '\r' && end == '\n' && cells.empty();
    // One empty cell can only have been written in quotes, as a missing value is in a single column.
    const bool is_missing = cells.size() == 1;
    while (!is_missing && !cells.empty() && cells.back().empty()) cells.pop_back();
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
  if (csv_parse(&parser, text.data(), text.size(), on_cell, on_row, &reading) != text.size())
    fail("line ", reading.row.line, ": ", csv_strerror(csv_error(&parser)));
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

// What can stand in a title or a header: not a number in any spelling, nor a mark for a missing one.
bool is_name(const std::string& cell) {
  constexpr std::string_view marks[] = {"na", "n/a", "n.a.", "null", "none", "missing", "-", "--", "?", "."};
  const std::string word = lower_case(cell);
  const bool has_letter =
      word.find_first_of("abcdfghijklmnopqrstuvwxyz_") != std::string::npos;  // e may be an exponent
  const bool is_error =
      word.starts_with('#') && (word == "#n/a" || word.ends_with('!') || word.ends_with('?'));
  return !number_in(cell) && !is_error && std::ranges::count(marks, word) == 0 &&
         (has_letter || word.find_first_of("0123456789") == std::string::npos);
}

// Reads numbers, and makes sure that their commas can be only decimal ones.
class NumberReader {
 public:
  double read(std::string cell, int64_t line, size_t column) {
    const auto place = [&] {
      return joined("line ", line, ", column ", column + 1, ": \"", cell.substr(0, 60), '"');
    };
    if (cell.empty()) fail("line ", line, ", column ", column + 1, ": the value is missing");
    const size_t comma = cell.find(',');
    has_point_ = has_point_ || cell.find('.') != std::string::npos;
    if (comma != std::string::npos && first_comma_.empty()) first_comma_ = place();
    if (comma != std::string::npos) {
      const size_t first_digit = cell.find_first_not_of("+-");
      is_decimal_ =
          is_decimal_ || cell.size() != comma + 4 || comma > first_digit + 3 || cell[first_digit] == '0';
    }
    std::string plain = cell;
    std::ranges::replace(plain, ',', '.');
    const std::optional<double> value = number_in(plain);
    if (!value) fail(place(), " is not a number");
    return *value;
  }

  void check_commas(char separator) const {
    if (!first_comma_.empty() && (has_point_ || (!is_decimal_ && separator != ';')))
      fail(first_comma_,
           " has a comma that may mark thousands or decimals; write the numbers with decimal points only");
  }

 private:
  std::string first_comma_;
  bool has_point_ = false;
  bool is_decimal_ = false;
};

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
  const char separator = separator_of(text);
  NumberReader numbers;
  for_each_row(text, separator, [&](const Row& row) {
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
      values.push_back(numbers.read(row.cells[column], row.line, column));
  });
  numbers.check_commas(separator);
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
