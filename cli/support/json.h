// The command's JSON: what it prints, and the lists of names that it keeps in a model's metadata.
#pragma once

#include <nlohmann/json.hpp>

#include "rondel/tensor.h"

namespace rondel::cli {

// A JSON value whose objects keep their members in the order that they were added.
using Json = nlohmann::ordered_json;

// An object with write(value) for each entry of a map.
template <class Map, class Write = std::identity>
Json json_object(const Map& entries, const Write& write = {}) {
  Json::object_t members;
  members.reserve(entries.size());
  for (const auto& [key, value] : entries) members.emplace_back(key, write(value));
  return members;
}

// A tensor's values as nested arrays. JSON has no NaN and no infinity, so they are printed as null.
Json json_values(const Tensor& tensor);

// JSON for printing: in ASCII, so that it holds no terminal controls, and with a newline at the end. It is
// one line unless `indent` is set.
std::string json_text(const Json& json, int indent = -1);

// A list of strings as a JSON array.
std::string json_list(const std::vector<std::string>& texts);
// The inverse of json_list. Anything but an array of strings gives an empty list.
std::vector<std::string> texts_in_json(std::string_view list);

}  // namespace rondel::cli
