// Numbers and names as text. Names come from files, so each format gets them in a form that stays text.
#pragma once

#include <iomanip>
#include <optional>
#include <sstream>
#include <string>

#include "rondel/model.h"

namespace rondel::cli {

template <class... Parts>
std::string joined(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(joined(parts...));
}

// With no control characters.
std::string printable(std::string_view text);
std::string json_text(std::string_view text);
// A JSON list of texts, and back. Empty if it is anything else.
std::string json_list(const std::vector<std::string>& texts);
std::vector<std::string> texts_in_json(std::string_view list);
// Nested lists. JSON has no NaN and no infinity; they become null.
std::string json_values(const Tensor& tensor);
// Quoted if need be, and never a formula in a spreadsheet.
std::string csv_text(std::string_view text);

std::string xml_text(std::string_view text);

// The whole text, bar spaces around it.
std::optional<double> number_in(std::string_view text);
std::string trimmed(std::string_view text);
std::string lower_case(std::string text);

// As in: [2, 3]
std::string shape_text(std::span<const int64_t> shape);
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
