// The table of what is known about each dtype: its kind, its size, and its names in other formats.
#pragma once

#include <span>

#include "rondel/dtype.h"

namespace rondel {

// The family of a dtype.
enum class DTypeKind : uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  complex,
  signed_quantized,
  unsigned_quantized
};

// One row of the table.
struct DTypeInfo {
  DType dtype;
  std::string_view name;
  DTypeKind kind;
  int item_size;        // bytes per element
  int values_per_item;  // more than 1 in a packed type, whose first value has the lowest bits
  // The dtype's names in other formats: -1, 0 or empty where a format has no such type.
  int dlpack_code;
  char numpy_kind;
  std::string_view safetensors_name;

  // The bytes of one number: half an element of a complex type. Elements are aligned to this.
  int word_size() const { return kind == DTypeKind::complex ? item_size / 2 : item_size; }

  bool is_quantized() const {
    return kind == DTypeKind::signed_quantized || kind == DTypeKind::unsigned_quantized;
  }
  // The least and the greatest integer that a quantised type holds.
  int64_t least_code() const {
    return kind == DTypeKind::signed_quantized ? -(int64_t{1} << (8 * item_size - 1)) : 0;
  }
  int64_t most_code() const { return least_code() + (int64_t{1} << (8 * item_size / values_per_item)) - 1; }
};

// Every dtype, in the order of the enum.
RONDEL_API std::span<const DTypeInfo> dtype_infos();
RONDEL_API const DTypeInfo& dtype_info(DType dtype);

}  // namespace rondel
