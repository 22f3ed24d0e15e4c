// Text that means the same on every system and in every locale.
#pragma once

#include <filesystem>
#include <string>

namespace rondel {

// Changes only the letters of ASCII. std::tolower would follow the locale of the host program.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

// Rondel's text is UTF-8. On Windows, a path's own conversions would use a code page.
inline std::string path_text(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

inline std::filesystem::path path_named(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

}  // namespace rondel
