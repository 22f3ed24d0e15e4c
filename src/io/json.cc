#include "io/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "io/files.h"

namespace rondel {
namespace {

// Builds a Json from the parser's events.
class Builder : public nlohmann::json::json_sax_t {
 public:
  Json root;

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return std::in_range<int64_t>(value) ? add(static_cast<int64_t>(value)) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(nlohmann::json::binary_t& /*value*/) override { return false; }

  bool start_array(size_t /*size*/) override { return open(Json::Array()); }
  bool start_object(size_t /*size*/) override { return open(Json::Object()); }
  bool key(std::string& name) override {
    std::get<Json::Object>(open_.back().value).push_back({std::move(name), {}});
    return true;
  }
  bool end_array() override { return close(); }
  bool end_object() override {
    auto& members = std::get<Json::Object>(open_.back().value);
    std::ranges::sort(members, {}, &Json::Member::key);
    const auto twice = std::ranges::adjacent_find(members, {}, &Json::Member::key);
    if (twice != members.end()) fail("the JSON has the key ", excerpt(twice->key), " twice");
    return close();
  }

  bool parse_error(size_t position, const std::string& token,
                   const nlohmann::json::exception& /*error*/) override {
    fail("the JSON is not valid at byte ", position, ", near ", excerpt(token));
  }

 private:
  bool open(Json container) {
    if (open_.size() == kMaxJsonDepth) fail("the JSON is nested deeper than the limit of ", kMaxJsonDepth);
    open_.push_back(std::move(container));
    return true;
  }

  bool close() {
    Json done = std::move(open_.back());
    open_.pop_back();
    return add(std::move(done));
  }

  bool add(Json value) {
    if (++count_ > kMaxJsonValues) fail("the JSON has more values than the limit of ", kMaxJsonValues);
    if (open_.empty()) {
      root = std::move(value);
    } else if (auto* const array = std::get_if<Json::Array>(&open_.back().value)) {
      array->push_back(std::move(value));
    } else {
      std::get<Json::Object>(open_.back().value).back().value = std::move(value);
    }
    return true;
  }

  std::vector<Json> open_;
  size_t count_ = 0;
};

}  // namespace

Json::Json() = default;
Json::Json(bool truth) : value(truth) {}
Json::Json(int64_t number) : value(number) {}
Json::Json(double number) : value(number) {}
Json::Json(std::string text) : value(std::move(text)) {}
Json::Json(std::string_view text) : value(std::string(text)) {}
Json::Json(const char* text) : value(std::string(text)) {}
Json::Json(const std::vector<int64_t>& numbers) : value(Array(numbers.begin(), numbers.end())) {}
Json::Json(Array items) : value(std::move(items)) {}
Json::Json(Object members) : value(std::move(members)) {}
Json::Json(const Json& other) {
  std::visit([&](auto held) { value = std::move(held); }, other.value);
}
Json::Json(Json&& other) noexcept = default;
Json::~Json() = default;

Json& Json::operator=(Json other) noexcept {
  value = std::move(other.value);
  return *this;
}

const Json* Json::find(std::string_view key) const {
  const auto* const members = as<Object>();
  if (members == nullptr) return nullptr;
  const auto found =
      std::ranges::partition_point(*members, [&](const Member& member) { return member.key < key; });
  return found != members->end() && found->key == key ? &found->value : nullptr;
}

Json parse_json(std::string_view text) {
  // nlohmann's parser would take a zero byte for the end of the text.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos)
    fail("the JSON has a zero at byte ", zero);
  Builder builder;
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder.root);
}

void append_json(const Json& json, std::string& text) {
  if (const auto* const items = json.as<Json::Array>()) {
    text += '[';
    for (const Json& item : *items) append_json(item, text.append(&item == items->data() ? "" : ", "));
    text += ']';
  } else if (const auto* const members = json.as<Json::Object>()) {
    text += '{';
    for (const Json::Member& member : *members) {
      append_json(member.key, text.append(&member == members->data() ? "" : ","));
      append_json(member.value, text.append(":"));
    }
    text += '}';
  } else {
    const auto scalar = []<class T>(const T& held) {
      if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) return nlohmann::json(held);
      return nlohmann::json();
    };
    text += std::visit(scalar, json.value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
}

std::string json_text(const Json& json) {
  std::string text;
  append_json(json, text);
  return text;
}

void check_utf8(std::string_view text) {
  try {
    static_cast<void>(nlohmann::json(text).dump());
  } catch (const nlohmann::json::type_error&) {
    fail(excerpt(text), " is not UTF-8");
  }
}

}  // namespace rondel
