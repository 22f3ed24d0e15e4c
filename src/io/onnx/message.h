// A protobuf message, read field by field where it lies. A field of the wrong wire type is passed over, and
// of several values for a single field the last counts, as in protobuf's own readers.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace rondel::onnx {

// Reads fields by number. A missing field reads as zero or empty. Each member throws if the bytes are not a
// valid message.
struct Message {
  std::string_view bytes;

  bool has(uint32_t field) const;
  int64_t integer(uint32_t field) const;
  float real(uint32_t field) const;
  std::string_view text(uint32_t field) const;
  Message message(uint32_t field) const { return {text(field)}; }

  std::vector<std::string_view> texts(uint32_t field) const;
  std::vector<Message> messages(uint32_t field) const;
  // A repeated numeric field, packed or not. T is int64_t for varints, or float or double.
  template <class T>
  std::vector<T> numbers(uint32_t field) const;
};

}  // namespace rondel::onnx
