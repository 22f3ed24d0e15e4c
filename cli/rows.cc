#include "rows.h"

#include <csv.h>

#include <algorithm>
#include <memory>

#include "text.h"

namespace rondel::cli {

std::string_view plain_text(std::string_view bytes, const char* expected) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) fail("it is UTF-16; save it as UTF-8");
  if (bytes.starts_with("PK\3\4"))
    fail("it is a zip archive, as .xlsx and .docx files are, and not ", expected);
  if (bytes.find('\0') != std::string_view::npos) fail("it is not ", expected);
  return bytes.substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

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

char separator_of(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n,;") + 1);
  std::string_view line = text.substr(text.find_last_of("\r\n") + 1);
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  for (const char separator : {'\t', ';', ',', ' '}) {
    if (line.find(separator) != std::string_view::npos) return separator;
  }
  return ',';
}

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

double NumberReader::read(const std::string& cell, int64_t line, std::string_view column) {
  const auto place = [&] {
    return joined("line ", line, ", column ", column, ": \"", cell.substr(0, 60), '"');
  };
  if (cell.empty()) fail("line ", line, ", column ", column, ": the value is missing");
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

void NumberReader::check_commas(char separator) const {
  if (!first_comma_.empty() && (has_point_ || (!is_decimal_ && separator != ';')))
    fail(first_comma_,
         " has a comma that may mark thousands or decimals; write the numbers with decimal points only");
}

}  // namespace rondel::cli
