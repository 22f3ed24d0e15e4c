#include "base/fail.h"

#include <algorithm>
#include <cstdio>

namespace rondel {

// No stream formats the message, as its locales would be a tenth of a WebAssembly module.
void throw_error(std::initializer_list<MessagePart> parts) {
  std::string message;
  for (const MessagePart& part : parts) {
    switch (part.kind) {
      case MessagePart::Kind::text:
        message += part.text;
        break;
      case MessagePart::Kind::letter:
        message += static_cast<char>(part.integer);
        break;
      case MessagePart::Kind::integer:
        message += std::to_string(part.integer);
        break;
      case MessagePart::Kind::unsigned_integer:
        message += std::to_string(static_cast<uint64_t>(part.integer));
        break;
      case MessagePart::Kind::real: {
        char digits[32];
        message.append(digits, std::snprintf(digits, sizeof digits, "%g", part.real));
        break;
      }
    }
  }
  throw Error(message);
}

std::string bracketed(const std::vector<int64_t>& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

std::string excerpt(std::string_view text) {
  constexpr size_t most = 200;
  std::string shown(text.substr(0, most));
  // Replaces control characters, which a terminal would obey.
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  return std::string(1, '"').append(shown).append(text.size() > most ? "...\"" : "\"");
}

}  // namespace rondel
