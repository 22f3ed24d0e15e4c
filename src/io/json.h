// JSON as a tree of plain data, for every file that the library reads or writes.
//
// nlohmann-json parses the text, and spells strings and numbers. Its own tree is not used: it has no limits,
// keeps the last of two equal keys, and allocates in its destructor, which aborts when memory has run out.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace rondel {

inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonValues = size_t{1} << 22U;

// A JSON value. std::monostate stands for null.
struct Json {
  struct Member;
  using Array = std::vector<Json>;
  using Object = std::vector<Member>;  // no key is there twice, and parse_json sorts them

  // These are defined where Member is complete.
  Json();
  Json(bool truth);
  Json(int64_t number);
  template <std::integral T>
  Json(T number) : Json(static_cast<int64_t>(number)) {}
  Json(double number);
  Json(std::string text);
  Json(std::string_view text);
  Json(const char* text);
  Json(const std::vector<int64_t>& numbers);
  Json(Array items);
  Json(Object members);
  // Written out because, in libstdc++ 12, a variant's copy constructor crashes if memory runs out.
  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(Json other) noexcept;
  ~Json();

  // A whole number that int64_t cannot hold is a double.
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value;

  // The value as a T, or null if it is of another type.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  // The member of a parsed object with this key, or null if there is none or this is not an object.
  const Json* find(std::string_view key) const;
};

struct Json::Member {
  std::string key;
  Json value;
};

// Throws for bad syntax, a repeated key, or input past the limits.
Json parse_json(std::string_view text);

// Appends the JSON to `text`, on one line. In a string that is not UTF-8, the bad bytes become U+FFFD.
void append_json(const Json& json, std::string& text);
std::string json_text(const Json& json);

// Throws unless `text` is UTF-8, as every string in JSON must be.
void check_utf8(std::string_view text);

}  // namespace rondel
