// Numbers and names as text.
#pragma once

#include <iomanip>
#include <optional>
#include <sstream>
#include <string>

#include "rondel/model.h"

#include "rondel/internal/text.h"

namespace rondel::cli {

// Concatenates the parts as an ostream prints them.
template <class... Parts>
std::string joined(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Throws an Error whose message is the parts, joined.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(joined(parts...));
}

// One UTF-8 character: its bytes and its code point.
struct Character {
  std::string_view bytes;
  int32_t point;  // -1 for a byte that is not UTF-8
};
// Decodes the first character of `text`, which must not be empty.
Character first_character(std::string_view text);

// Parses a number. Returns nothing unless it is the whole text, bar spaces around it.
std::optional<double> number_in(std::string_view text);
std::string trimmed(std::string_view text);
// The start of a cell, short enough to quote in a message.
std::string excerpt(std::string_view text);
// A form of the text that is the same for all its letter cases in any script, and however accents are
// encoded.
std::string case_folded(const std::string& text);

// A shape as text, such as "[2, 3]".
std::string shape_text(std::span<const int64_t> shape);
// The names with commas between them, or "none".
std::string port_names(const std::vector<Port>& ports);

// A tensor's values, each in the fewest digits that read back the same.
class Numbers {
 public:
  explicit Numbers(const Tensor& tensor);
  std::string operator[](int64_t index) const;

 private:
  Tensor values_;
};

}  // namespace rondel::cli
