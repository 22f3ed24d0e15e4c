#include "support/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>

#include "rondel/cast.h"
#include "rondel/internal/dtype_info.h"

namespace rondel::cli {

Character first_character(std::string_view text) {
  utf8proc_int32_t point = -1;
  const utf8proc_ssize_t size =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &point);
  return {text.substr(0, std::max<utf8proc_ssize_t>(size, 1)), size > 0 ? point : -1};
}

std::string trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(' ') + 1));
}

std::string excerpt(std::string_view text) {
  constexpr size_t longest = 60;
  return joined(text.substr(0, longest), text.size() > longest ? "..." : "");
}

std::optional<double> number_in(std::string_view spaced) {
  const std::string whole = trimmed(spaced);
  std::string_view text = whole;
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::string case_folded(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 128; })) return lower_case(text);
  // The buffer is ours, since on Windows the library's own may be on another heap.
  constexpr auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  const auto decompose = [&](std::span<utf8proc_int32_t> points) {
    return utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                              points.data(), std::ssize(points), options);
  };
  const utf8proc_ssize_t count = decompose({});
  if (count < 0) return lower_case(text);
  std::vector<utf8proc_int32_t> points(count + 1);
  return {reinterpret_cast<const char*>(points.data()),
          static_cast<size_t>(utf8proc_reencode(points.data(), decompose(points), options))};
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
  if (dtype == DType::float64 || dtype == DType::uint64) {
    values_ = cast(tensor, dtype);
  } else {
    values_ = cast(tensor, dtype_info(dtype).kind == DTypeKind::floating ? DType::float32 : DType::int64);
  }
}

std::string Numbers::operator[](int64_t index) const {
  char digits[32];
  const auto write = [&]<class T>(T) {
    return std::string(digits, std::to_chars(digits, std::end(digits), values_.data<T>()[index]).ptr);
  };
  switch (values_.dtype()) {
    case DType::float32:
      return write(float{});
    case DType::float64:
      return write(double{});
    case DType::int64:
      return write(int64_t{});
    default:
      return write(uint64_t{});
  }
}

}  // namespace rondel::cli
