// Paths as text. Rondel's text is UTF-8 on every system, whatever code page Windows has.
#pragma once

#include <filesystem>
#include <string>

namespace rondel {

inline std::string path_text(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

inline std::filesystem::path path_named(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

}  // namespace rondel
