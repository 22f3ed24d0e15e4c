// CSV as people save it: with commas, semicolons, tabs or spaces between the cells, with decimal commas, a
// byte-order mark, quotes, and empty rows.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace rondel::cli {

struct Row {
  int64_t line = 1;
  std::vector<std::string> cells;
  size_t width = 0;              // with the empty cells at its end
  bool has_stray_quote = false;  // which took in the lines after it

  void check_quotes() const;
};

// Without a byte-order mark. Throws for what is not UTF-8 text, where that is plain.
std::string_view plain_text(std::string_view bytes, const char* expected);

// Calls visit(row) for each that is not empty. Empty cells at its end are left out.
void for_each_row(std::string_view text, char separator, const std::function<void(const Row&)>& visit);

// The first that the last line of numbers has.
char separator_of(std::string_view text);

// What can stand in a title or a header: not a number in any spelling, nor a mark for a missing one.
bool is_name(const std::string& cell);

// Reads numbers, and makes sure that their commas and points can be only decimal ones.
class NumberReader {
 public:
  // `column` is its number from 1, or also its name.
  double read(const std::string& cell, int64_t line, std::string_view column);
  void check_marks(char separator) const;

 private:
  struct Mark {
    std::string first_place;
    bool is_decimal = false;  // somewhere it cannot mark thousands
  };

  Mark comma_;
  Mark point_;
  bool has_whole_ = false;
};

}  // namespace rondel::cli
