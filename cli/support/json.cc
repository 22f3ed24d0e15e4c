#include "support/json.h"

#include <algorithm>

#include "rondel/cast.h"
#include "rondel/internal/dtype_info.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// The values from `next` on, as nested arrays of this shape.
Json nested_values(const std::function<Json(int64_t)>& value_at, std::span<const int64_t> shape,
                   int64_t& next) {
  if (shape.empty()) return value_at(next++);
  Json array = Json::array();
  for (int64_t i = 0; i < shape[0]; ++i) array.push_back(nested_values(value_at, shape.subspan(1), next));
  return array;
}

}  // namespace

Json json_values(const Tensor& tensor) {
  int64_t next = 0;
  if (dtype_info(tensor.dtype()).kind == DTypeKind::floating) {
    // Through its shortest digits, so that the float32 nearest to 0.1 is printed as 0.1.
    const Numbers numbers(tensor);
    return nested_values([&](int64_t i) -> Json { return *number_in(numbers[i]); }, tensor.shape(), next);
  }
  const bool is_unsigned = tensor.dtype() == DType::uint64;
  const Tensor whole = cast(tensor, is_unsigned ? DType::uint64 : DType::int64);
  const auto value_at = [&](int64_t i) {
    return is_unsigned ? Json(whole.data<uint64_t>()[i]) : Json(whole.data<int64_t>()[i]);
  };
  return nested_values(value_at, tensor.shape(), next);
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace) + '\n';
}

std::string json_list(const std::vector<std::string>& texts) {
  return Json(texts).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<std::string> texts_in_json(std::string_view list) {
  const Json json = Json::parse(list, nullptr, false);
  const bool has_texts = json.is_array() && std::all_of(json.begin(), json.end(),
                                                        [](const Json& item) { return item.is_string(); });
  return has_texts ? json.get<std::vector<std::string>>() : std::vector<std::string>();
}

}  // namespace rondel::cli
