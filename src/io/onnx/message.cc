#include "io/onnx/message.h"

#include <protozero/pbf_reader.hpp>

#include "base/fail.h"
#include "graph/graph.h"

namespace rondel::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// Calls read(reader) at each value of the field. `read` returns whether it consumed the value.
template <class Read>
void scan(std::string_view bytes, uint32_t field, const Read& read) {
  try {
    for (pbf_reader reader(bytes.data(), bytes.size()); reader.next(field);) {
      if (!read(reader)) reader.skip();
    }
  } catch (const protozero::exception& error) {
    fail("the ONNX file is damaged or cut short: ", error.what());
  }
}

template <class Take>
void scan_for(std::string_view bytes, uint32_t field, Wire wire, const Take& take) {
  scan(bytes, field, [&](pbf_reader& reader) { return reader.wire_type() == wire && (take(reader), true); });
}

std::string_view view_in(pbf_reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

}  // namespace

bool Message::has(uint32_t field) const {
  bool found = false;
  scan(bytes, field, [&](pbf_reader&) { return !(found = true); });
  return found;
}

int64_t Message::integer(uint32_t field) const {
  int64_t value = 0;
  scan_for(bytes, field, Wire::varint, [&](pbf_reader& reader) { value = reader.get_int64(); });
  return value;
}

float Message::real(uint32_t field) const {
  float value = 0;
  scan_for(bytes, field, Wire::fixed32, [&](pbf_reader& reader) { value = reader.get_float(); });
  return value;
}

std::string_view Message::text(uint32_t field) const {
  std::string_view value;
  scan_for(bytes, field, Wire::length_delimited, [&](pbf_reader& reader) { value = view_in(reader); });
  return value;
}

std::vector<std::string_view> Message::texts(uint32_t field) const {
  std::vector<std::string_view> values;
  scan_for(bytes, field, Wire::length_delimited, [&](pbf_reader& reader) {
    if (std::ssize(values) == graph::kMaxValues)
      fail("a list in the file is longer than the limit of ", graph::kMaxValues);
    values.push_back(view_in(reader));
  });
  return values;
}

std::vector<Message> Message::messages(uint32_t field) const {
  std::vector<Message> values;
  for (const std::string_view each : texts(field)) values.push_back({each});
  return values;
}

template <class T>
std::vector<T> Message::numbers(uint32_t field) const {
  std::vector<T> values;
  const auto take = [&](pbf_reader& reader, Wire single, auto one, auto packed) {
    if (reader.wire_type() == single)
      values.push_back((reader.*one)());
    else if (reader.wire_type() != Wire::length_delimited)
      return false;
    else
      for (const T value : (reader.*packed)()) values.push_back(value);
    return true;
  };
  scan(bytes, field, [&](pbf_reader& reader) {
    if constexpr (std::is_same_v<T, float>)
      return take(reader, Wire::fixed32, &pbf_reader::get_float, &pbf_reader::get_packed_float);
    if constexpr (std::is_same_v<T, double>)
      return take(reader, Wire::fixed64, &pbf_reader::get_double, &pbf_reader::get_packed_double);
    if constexpr (std::is_same_v<T, int64_t>)
      return take(reader, Wire::varint, &pbf_reader::get_int64, &pbf_reader::get_packed_int64);
  });
  return values;
}
template std::vector<float> Message::numbers(uint32_t) const;
template std::vector<double> Message::numbers(uint32_t) const;
template std::vector<int64_t> Message::numbers(uint32_t) const;

}  // namespace rondel::onnx
