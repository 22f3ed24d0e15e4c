// Reading CSV as people save it: with commas, semicolons, tabs or spaces between the cells, and with decimal
// commas, a byte-order mark, quotes and empty rows.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace rondel::cli {

// One row of a CSV file.
struct Row {
  int64_t line = 1;
  std::vector<std::string> cells;
  size_t width = 0;              // the number of cells, counting empty ones at the end
  bool has_stray_quote = false;  // whether an unclosed quote took in the lines after it

  // Throws if the row has a stray quote.
  void check_quotes() const;
};

// The text of a file, without any byte-order mark. Throws if the bytes are plainly not UTF-8 text; `expected`
// says in the message what they should have been.
std::string_view plain_text(std::string_view bytes, const char* expected);

// Calls visit(row) for each row that is not empty. Empty cells at the end of a row are left out.
void for_each_row(std::string_view text, char separator, const std::function<void(const Row&)>& visit);

// Guesses the separator from the last line of numbers: the first of tab, semicolon, comma and space that it
// has.
char separator_of(std::string_view text);

// Whether a cell is empty, or is one of the usual marks for a missing value, such as NA.
bool is_missing_mark(const std::string& cell);

// Whether a cell can be part of a title or a header: it is not a number in any spelling, nor a mark for a
// missing one.
bool is_name(const std::string& cell);

// Whether the cells are 0, 1, 2 and so on, the header that pandas writes for columns that have no names.
bool counts_from_zero(const std::vector<std::string>& cells);

// Checks that the rows of a one-column file are evenly spaced. In such a file a spreadsheet saves a missing
// value as an empty line, and skipping that line would move every later row.
class LineGaps {
 public:
  // Takes the line number of each row of values in turn, and throws if the spacing changes.
  void add(int64_t line);

 private:
  int64_t last_ = 0;
  int64_t spacing_ = 0;
};

// Reads finite numbers, and makes sure that their commas and points can be only decimal ones.
class NumberReader {
 public:
  // Parses one cell. `column` is for messages: the column's number from 1, perhaps with its name.
  double read(const std::string& cell, int64_t line, std::string_view column);
  // After the last cell: throws if a comma or a point might be a thousands separator.
  void check_marks(char separator) const;

 private:
  // What has been seen of commas, or of points.
  struct Mark {
    std::string first_place;
    bool is_decimal = false;  // whether it occurs somewhere that it cannot mark thousands
  };

  Mark comma_;
  Mark point_;
  bool has_whole_ = false;
};

}  // namespace rondel::cli
