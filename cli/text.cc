#include "text.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "rondel/cast.h"

namespace rondel::cli {
namespace {

void append_json(const Numbers& numbers, std::span<const int64_t> shape, int64_t& next, std::string& text) {
  if (shape.empty()) {
    const std::string digits = numbers[next++];
    text += digits.find('n') == std::string::npos ? digits : "null";
    return;
  }
  text += '[';
  for (int64_t i = 0; i < shape[0]; ++i)
    append_json(numbers, shape.subspan(1), next, text.append(i == 0 ? "" : ", "));
  text += ']';
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown(text);
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  return shown;
}

std::string json_text(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string json_values(const Tensor& tensor) {
  std::string text;
  int64_t next = 0;
  append_json(Numbers(tensor), tensor.shape(), next, text);
  return text;
}

std::string csv_text(std::string_view text) {
  std::string shown = printable(text);
  if (const size_t first = shown.find_first_not_of(' ');
      first != std::string::npos && shown.find_first_of("=+-@") == first)
    shown.insert(0, 1, '\'');
  return shown.find_first_of(",;\"") == std::string::npos ? shown : joined(std::quoted(shown, '"', '"'));
}

std::string json_list(const std::vector<std::string>& texts) {
  return nlohmann::json(texts).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::vector<std::string> texts_in_json(std::string_view list) {
  const nlohmann::json json = nlohmann::json::parse(list, nullptr, false);
  const bool has_texts =
      json.is_array() &&
      std::all_of(json.begin(), json.end(), [](const nlohmann::json& item) { return item.is_string(); });
  return has_texts ? json.get<std::vector<std::string>>() : std::vector<std::string>();
}

std::string xml_text(std::string_view text) {
  const std::string valid = texts_in_json(json_list({printable(text)}))[0];
  std::string escaped;
  for (const char letter : valid)
    escaped += std::string_view("<>&\"'").find(letter) == std::string_view::npos
                   ? std::string(1, letter)
                   : joined("&#", int{letter}, ';');
  return escaped;
}

std::string trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(' ') + 1));
}

std::optional<double> number_in(std::string_view spaced) {
  const std::string whole = trimmed(spaced);
  std::string_view text = whole;
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text = "[";
  for (const int64_t size : shape) text.append(text.size() > 1 ? ", " : "").append(std::to_string(size));
  return text + "]";
}

std::string port_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names.append(names.empty() ? "" : ", ").append(port.name);
  return names.empty() ? "none" : names;
}

Numbers::Numbers(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const bool is_float = dtype_info(dtype).kind == DTypeKind::floating;
  values_ = cast(tensor, dtype == DType::float64 || dtype == DType::uint64 ? dtype
                         : is_float                                        ? DType::float32
                                                                           : DType::int64);
}

std::string Numbers::operator[](int64_t index) const {
  char digits[32];
  const auto write = [&]<class T>(T) {
    return std::string(digits, std::to_chars(digits, std::end(digits), values_.data<T>()[index]).ptr);
  };
  const DType dtype = values_.dtype();
  return dtype == DType::float32   ? write(float{})
         : dtype == DType::float64 ? write(double{})
         : dtype == DType::int64   ? write(int64_t{})
                                   : write(uint64_t{});
}

}  // namespace rondel::cli
