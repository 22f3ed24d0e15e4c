#include "base/fail.h"

#include <algorithm>

namespace rondel {

std::string excerpt(std::string_view text) {
  constexpr size_t most = 200;
  std::string shown(text.substr(0, most));
  // A terminal would obey these.
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  return std::string(1, '"').append(shown).append(text.size() > most ? "...\"" : "\"");
}

}  // namespace rondel
