// The types of a tensor's elements, under PyTorch's names.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <string_view>

namespace rondel {

enum class DType : uint8_t {
  float32,
  float64,
  float16,
  bfloat16,
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  complex32,
  complex64,
  complex128,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float4_e2m1fn_x2,
  qint8,
  qint32,
  quint8,
  quint4x2,
  quint2x4,
};

enum class DTypeKind : uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  complex,
  signed_quantized,
  unsigned_quantized
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  DTypeKind kind;
  int item_size;        // bytes per element
  int values_per_item;  // more than 1 in a packed type, whose first value has the lowest bits
  // What other formats call it: -1, 0 or empty where they have no such type.
  int dlpack_code;
  char numpy_kind;
  std::string_view safetensors_name;

  // The bytes of one number: half an element of a complex type. Elements are aligned to this.
  int word_size() const { return kind == DTypeKind::complex ? item_size / 2 : item_size; }

  bool is_quantized() const {
    return kind == DTypeKind::signed_quantized || kind == DTypeKind::unsigned_quantized;
  }
  // The range of a quantised type's integers.
  int64_t least_code() const {
    return kind == DTypeKind::signed_quantized ? -(int64_t{1} << (8 * item_size - 1)) : 0;
  }
  int64_t most_code() const { return least_code() + (int64_t{1} << (8 * item_size / values_per_item)) - 1; }
};

// A quantised integer q stands for (q - zero_point) * scale.
struct Quantization {
  double scale = 1;
  int64_t zero_point = 0;

  friend bool operator==(const Quantization&, const Quantization&) = default;
};

// Every dtype, in the order of the enum.
std::span<const DTypeInfo> dtype_infos();
const DTypeInfo& dtype_info(DType dtype);

std::string_view to_string(DType dtype);

// The dtype with this name, such as "bfloat16" or "torch.bfloat16".
DType parse_dtype(std::string_view name);

// Bytes per element.
int64_t item_size(DType dtype);

// dtype_of<float> is DType::float32. It does not compile for a type that has no DType.
template <class T>
struct DTypeOf;
template <class T>
inline constexpr DType dtype_of = DTypeOf<T>::value;

#define RONDEL_DTYPE_OF(Type, name)             \
  template <>                                   \
  struct DTypeOf<Type> {                        \
    static constexpr DType value = DType::name; \
  }
RONDEL_DTYPE_OF(float, float32);
RONDEL_DTYPE_OF(double, float64);
RONDEL_DTYPE_OF(bool, bool_);
RONDEL_DTYPE_OF(int8_t, int8);
RONDEL_DTYPE_OF(int16_t, int16);
RONDEL_DTYPE_OF(int32_t, int32);
RONDEL_DTYPE_OF(int64_t, int64);
RONDEL_DTYPE_OF(uint8_t, uint8);
RONDEL_DTYPE_OF(uint16_t, uint16);
RONDEL_DTYPE_OF(uint32_t, uint32);
RONDEL_DTYPE_OF(uint64_t, uint64);
RONDEL_DTYPE_OF(std::complex<float>, complex64);
RONDEL_DTYPE_OF(std::complex<double>, complex128);
#undef RONDEL_DTYPE_OF

}  // namespace rondel
