// Field, for reading a model from JSON with errors that name the key.
#pragma once

#include <functional>

#include "base/fail.h"
#include "io/json.h"
#include "rondel/io.h"

namespace rondel {

// A part of the JSON, which may be absent or null, and the key that leads to it.
struct Field {
  const Json* json;
  std::string_view key;

  explicit operator bool() const { return json != nullptr; }
  Field operator[](std::string_view member) const {
    const Json* const found = json == nullptr ? nullptr : json->find(member);
    return {found == nullptr || found->as<std::monostate>() != nullptr ? nullptr : found, member};
  }

  template <class T>
  bool is() const {
    return json != nullptr && json->as<T>() != nullptr;
  }
  template <class T>
  const T& as(const char* kind) const {
    if (json == nullptr || json->as<T>() == nullptr)
      fail("the model's ", excerpt(key), " is missing, or not ", kind);
    return *json->as<T>();
  }
  int64_t integer() const { return as<int64_t>("a whole number"); }
  double real() const { return as<double>("a float"); }
  // A float or a whole number.
  double number() const { return is<int64_t>() ? static_cast<double>(integer()) : as<double>("a number"); }
  double number_or(double otherwise) const { return json == nullptr ? otherwise : number(); }
  bool flag() const { return is<int64_t>() ? integer() != 0 : as<bool>("true or false"); }
  bool flag_or(bool otherwise) const { return json == nullptr ? otherwise : flag(); }
  std::string text() const { return json == nullptr ? "" : as<std::string>("text"); }

  template <class Read>
  auto list(const Read& read) const {
    std::vector<std::invoke_result_t<Read, Field>> items;
    if (json == nullptr) return items;
    items.reserve(as<Json::Array>("a list").size());
    for (const Json& item : *json->as<Json::Array>()) items.push_back(std::invoke(read, Field{&item, key}));
    return items;
  }
  std::vector<Field> items() const {
    return list([](Field item) { return item; });
  }
  std::vector<int64_t> integers() const { return list(&Field::integer); }

  template <class Read>
  auto named(const Read& read) const {
    ByName<std::invoke_result_t<Read, Field>> items;
    if (json == nullptr) return items;
    for (const Json::Member& member : as<Json::Object>("an object"))
      items.emplace(member.key, std::invoke(read, Field{&member.value, member.key}));
    return items;
  }
};

}  // namespace rondel
