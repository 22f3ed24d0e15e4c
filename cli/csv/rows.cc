#include "csv/rows.h"

#include <csv.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "rondel/internal/file_bytes.h"
#include "support/text.h"

namespace rondel::cli {

std::string_view plain_text(std::string_view bytes, const char* expected) {
  const FileFormat format = format_of(bytes);
  if (format == FileFormat::utf16_text) fail("it is UTF-16; save it as UTF-8");
  if (format != FileFormat::other && format != FileFormat::empty)
    fail(describe(format), ", and not ", expected);
  if (bytes.find('\0') != std::string_view::npos) fail("it is not ", expected);
  return bytes.substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

void Row::check_quotes() const {
  if (has_stray_quote) fail("line ", line, ": a cell starts with a quote, and does not end with one");
}

void for_each_row(std::string_view text, char separator, const std::function<void(const Row&)>& visit) {
  struct Reading {
    const std::function<void(const Row&)>& visit;
    char separator;
    std::string_view rest;  // the text after the last multi-line cell
    Row row = {};
    int64_t next_line = 1;
    int last_end = 0;
    std::exception_ptr error = {};
  } reading{visit, separator, text};
  const auto on_cell = [](void* bytes, size_t size, void* context) {
    auto& state = *static_cast<Reading*>(context);
    if (size > 0 || state.separator != ' ') ++state.row.width;
    if (size == 0) return;
    // Empty cells are stored only once a full one follows, so a long tail of separators takes no memory.
    state.row.cells.resize(state.row.width - 1);
    const std::string& cell = state.row.cells.emplace_back(static_cast<const char*>(bytes), size);
    state.next_line += std::ranges::count(cell, '\n');
    if (cell.find_first_of("\r\n") == std::string::npos || state.row.has_stray_quote) return;
    const size_t place = state.rest.find(joined(std::quoted(cell, '"', '"')));
    state.row.has_stray_quote = place == std::string_view::npos;
    state.rest.remove_prefix(std::min(place, state.rest.size()));
  };
  const auto on_row = [](int end, void* context) {
    auto& state = *static_cast<Reading*>(context);
    std::vector<std::string>& cells = state.row.cells;
    const bool ends_pair = std::exchange(state.last_end, end) == '\r' && end == '\n' && state.row.width == 0;
    // One empty cell can only have been written in quotes, as a missing value is in a single column.
    if (state.row.width == 1) cells.resize(1);
    try {
      if (!cells.empty() && !state.error) state.visit(state.row);
    } catch (...) {
      state.error = std::current_exception();  // an exception must not pass through libcsv, which is C
    }
    cells.clear();
    state.row.width = 0;
    state.row.line = state.next_line += ends_pair ? 0 : 1;
  };
  csv_parser parser;
  csv_init(&parser, CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, 1 << 16);  // its buffer for a cell grows by this much at a time
  if (csv_parse(&parser, text.data(), text.size(), on_cell, on_row, &reading) != text.size())
    fail("line ", reading.row.line, ": ", csv_strerror(csv_error(&parser)));
  csv_fini(&parser, on_cell, on_row, &reading);
  if (reading.error) std::rethrow_exception(reading.error);
}

char separator_of(std::string_view text) {
  std::string_view line;
  while (!text.empty() && line.find_first_of("0123456789+-.\"") != 0) {
    text = text.substr(0, text.find_last_not_of(" \t\r\n,;") + 1);
    line = text.substr(text.find_last_of("\r\n") + 1);
    text.remove_suffix(line.size());
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  }
  for (const char separator : {'\t', ';', ',', ' '}) {
    if (line.find(separator) != std::string_view::npos) return separator;
  }
  return ',';
}

bool is_missing_mark(const std::string& cell) {
  constexpr std::string_view marks[] = {"",        "na",  "<na>", "n/a", "#n/a", "n.a.",
                                        "n.d.",    "nan", "-nan", "nil", "null", "none",
                                        "missing", "-",   "--",   "?",   ".",    ".."};
  if (!cell.empty() && std::isdigit(cell.back() & 0x7F) != 0) return false;
  const std::string word = lower_case(trimmed(cell));
  // The rest are the errors of a spreadsheet, and of old C libraries, as in 1.#QNAN.
  return std::ranges::count(marks, word) > 0 || word.find(".#") != std::string::npos ||
         (word.starts_with('#') && (word.ends_with('!') || word.ends_with('?')));
}

bool is_name(const std::string& cell) {
  const std::string word = lower_case(cell);
  const bool has_letter =
      word.find_first_of("abcdfghijklmnopqrstuvwxyz_") != std::string::npos;  // e may be an exponent
  return !number_in(cell) && (cell.empty() || !is_missing_mark(cell)) &&
         (has_letter || word.find_first_of("0123456789") == std::string::npos);
}

bool counts_from_zero(const std::vector<std::string>& cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return cells.size() > 1;
}

void LineGaps::add(int64_t line) {
  const int64_t before = std::exchange(last_, line);
  if (before == 0) return;
  if (spacing_ == 0) spacing_ = line - before;
  if (line - before != spacing_)
    fail("line ", (line - before > spacing_ ? line : before) - 1,
         " is empty, which in a single column may be a missing value; fill it in, or remove the line");
}

double NumberReader::read(const std::string& cell, int64_t line, std::string_view column) {
  const auto place = [&] { return joined("line ", line, ", column ", column, ": \"", excerpt(cell), '"'); };
  if (cell.empty()) fail("line ", line, ", column ", column, ": the value is missing");
  const size_t first_digit = cell.find_first_not_of("+-");
  const size_t at = cell.find_first_of(",.");
  has_whole_ = has_whole_ || at == std::string::npos;
  if (at != std::string::npos) {
    Mark& mark = cell[at] == ',' ? comma_ : point_;
    if (mark.first_place.empty()) mark.first_place = place();
    mark.is_decimal =
        mark.is_decimal || cell.size() != at + 4 || at > first_digit + 3 || cell[first_digit] == '0';
  }
  std::string plain = cell;
  std::ranges::replace(plain, ',', '.');
  const std::optional<double> value = number_in(plain);
  if (!value) fail(place(), " is not a number");
  if (!std::isfinite(*value)) fail(place(), std::isnan(*value) ? " is missing" : " is not finite");
  return *value;
}

void NumberReader::check_marks(char separator) const {
  if (!comma_.first_place.empty() &&
      (!point_.first_place.empty() || (!comma_.is_decimal && separator != ';')))
    fail(comma_.first_place,
         " has a comma that may mark thousands or decimals; write the numbers with decimal points only");
  if (!point_.first_place.empty() && !point_.is_decimal && has_whole_ && separator == ';')
    fail(point_.first_place,
         " has a point that may mark thousands or decimals; leave it out, or write decimal commas");
}

}  // namespace rondel::cli
