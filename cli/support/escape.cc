#include "support/escape.h"

#include <utf8proc.h>

#include "support/text.h"

namespace rondel::cli {
namespace {

// Whether a terminal would obey the code point, it would reorder the text around it, or XML cannot hold it.
bool is_control(utf8proc_int32_t point) {
  const utf8proc_property_t& property = *utf8proc_get_property(point);
  switch (property.bidi_class) {
    case UTF8PROC_BIDI_CLASS_LRE:
    case UTF8PROC_BIDI_CLASS_LRO:
    case UTF8PROC_BIDI_CLASS_LRI:
    case UTF8PROC_BIDI_CLASS_RLE:
    case UTF8PROC_BIDI_CLASS_RLO:
    case UTF8PROC_BIDI_CLASS_RLI:
    case UTF8PROC_BIDI_CLASS_FSI:
      return true;
    default:
      return property.category == UTF8PROC_CATEGORY_CC || point == 0xFFFE || point == 0xFFFF;
  }
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [bytes, point] = first_character(text);
    shown += point < 0 || is_control(point) ? "?" : bytes;
    text.remove_prefix(bytes.size());
  }
  return shown;
}

std::string csv_text(std::string_view text) {
  std::string shown = printable(text);
  if (const size_t first = shown.find_first_not_of(' ');
      first != std::string::npos && shown.find_first_of("=+-@") == first)
    shown.insert(0, 1, '\'');
  return shown.find_first_of(",;\"") == std::string::npos ? shown : joined(std::quoted(shown, '"', '"'));
}

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text))
    escaped += std::string_view("<>&\"'").find(letter) == std::string_view::npos
                   ? std::string(1, letter)
                   : joined("&#", int{letter}, ';');
  return escaped;
}

}  // namespace rondel::cli
