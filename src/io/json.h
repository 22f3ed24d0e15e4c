// JSON as plain data. Only json.cc sees the library, which is slow to compile.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace rondel {

inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonValues = size_t{1} << 22U;

struct Json {
  struct Member;
  using Array = std::vector<Json>;
  using Object = std::vector<Member>;  // by key, and no key twice

  // A whole number that int64_t cannot hold is a double.
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value;

  // Null if it is of another type, or has no such member.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  const Json* find(std::string_view key) const;
};

struct Json::Member {
  std::string key;
  Json value;
};

// Throws for bad syntax, a repeated key, or input past the limits.
Json parse_json(std::string_view text);

// As a JSON string. Throws unless `text` is UTF-8.
std::string json_string(std::string_view text);
// The same for any bytes: those that are not UTF-8 become U+FFFD.
std::string json_string_of_any(std::string_view text);

}  // namespace rondel
