// The types of a tensor's elements, under PyTorch's names.
#pragma once

#include <complex>
#include <cstdint>
#include <string_view>

#include "rondel/export.h"

namespace rondel {

// The type of a tensor's elements. float4_e2m1fn_x2, quint4x2 and quint2x4 are packed: each one-byte element
// holds several values.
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

// A quantised integer q stands for (q - zero_point) * scale.
struct Quantization {
  double scale = 1;
  int64_t zero_point = 0;

  friend bool operator==(const Quantization&, const Quantization&) = default;
};

RONDEL_API std::string_view to_string(DType dtype);

// The dtype with this name, such as "bfloat16" or "torch.bfloat16".
RONDEL_API DType parse_dtype(std::string_view name);

// Bytes per element.
RONDEL_API int64_t item_size(DType dtype);

// Maps a C++ type to its DType. Use it through dtype_of.
template <class T>
struct DTypeOf;
// The DType of a C++ type: `dtype_of<float>` is DType::float32. A type that has no DType does not compile.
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
