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
};

enum class DTypeKind : uint8_t { boolean, signed_integer, unsigned_integer, floating, complex };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  DTypeKind kind;
  int item_size;        // bytes per element
  int values_per_item;  // more than 1 in a packed type, whose first value has the lowest bits
  int dlpack_code;

  // The bytes of one number: half an element of a complex type. Elements are aligned to this.
  int word_size() const { return kind == DTypeKind::complex ? item_size / 2 : item_size; }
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
