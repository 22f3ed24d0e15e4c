// `Vec` for any CPU: the primitives of math/scalar.h, lane by lane.
//
// Highway's own fallback targets round a multiply-add twice, so they cannot give the same bits. The
// width is a build setting, which lets the tests run AVX-512's tile shapes on a CPU without it.
#pragma once

#include <cstdint>

#include "math/narrow_floats.h"
#include "math/scalar.h"

namespace rondel::cpu::RONDEL_ISA {

inline constexpr int64_t kLanes = RONDEL_PORTABLE_LANES;
inline constexpr bool kNativeVectors = false;  // unrolling would only add code
inline constexpr int kRegisters = kLanes < 16 ? 16 : 32;

struct Vec {
  float lane[kLanes];

  Vec() = default;
  explicit Vec(float value) {
    for (float& each : lane) each = value;
  }

  static Vec load(const float* from) { return load_first(from, kLanes); }
  void store(float* to) const { store_first(to, kLanes); }

  template <class Format>
  __attribute__((noinline)) static Vec load_narrow(const void* from) {
    Vec result;
    for (int64_t i = 0; i < kLanes; ++i)
      result.lane[i] = Format::widen(static_cast<const uint16_t*>(from)[i]);
    return result;
  }
  static Vec load_float16(const void* from) { return load_narrow<math::Float16>(from); }
  static Vec load_bfloat16(const void* from) { return load_narrow<math::BFloat16>(from); }

  static Vec load_first(const float* from, int64_t count) {
    Vec result(0.0F);
    for (int64_t i = 0; i < count; ++i) result.lane[i] = from[i];
    return result;
  }
  void store_first(float* to, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) to[i] = lane[i];
  }
};

struct Mask {
  bool lane[kLanes];
};

// Defines the function whose result has `formula` in each lane i.
#define RONDEL_LANEWISE(Result, signature, formula)                  \
  inline Result signature {                                          \
    Result result;                                                   \
    for (int64_t i = 0; i < kLanes; ++i) result.lane[i] = (formula); \
    return result;                                                   \
  }

RONDEL_LANEWISE(Vec, operator+(Vec a, Vec b), a.lane[i] + b.lane[i])
RONDEL_LANEWISE(Vec, operator-(Vec a, Vec b), a.lane[i] - b.lane[i])
RONDEL_LANEWISE(Vec, operator*(Vec a, Vec b), a.lane[i] * b.lane[i])
RONDEL_LANEWISE(Vec, operator/(Vec a, Vec b), a.lane[i] / b.lane[i])
RONDEL_LANEWISE(Vec, operator-(Vec a), -a.lane[i])
RONDEL_LANEWISE(Mask, operator<(Vec a, Vec b), a.lane[i] < b.lane[i])
RONDEL_LANEWISE(Mask, operator<=(Vec a, Vec b), a.lane[i] <= b.lane[i])
// clang-format off
// Out of line: where std::fma is a call for each lane, inlining it all over only adds code.
__attribute__((noinline))
RONDEL_LANEWISE(Vec, mul_add(Vec a, Vec b, Vec c), math::mul_add(a.lane[i], b.lane[i], c.lane[i]))
RONDEL_LANEWISE(Vec, magnitude(Vec x), math::magnitude(x.lane[i]))
RONDEL_LANEWISE(Vec, at_most(Vec x, Vec limit), math::at_most(x.lane[i], limit.lane[i]))
RONDEL_LANEWISE(Vec, with_sign_of(Vec value, Vec sign), math::with_sign_of(value.lane[i], sign.lane[i]))
RONDEL_LANEWISE(Vec, zero_where(Mask mask, Vec value), math::zero_where(mask.lane[i], value.lane[i]))
RONDEL_LANEWISE(Vec, low_bits_as_exponent(Vec x), math::low_bits_as_exponent(x.lane[i]))
#undef RONDEL_LANEWISE

inline void accumulate(Vec& sum, Vec a, Vec b) { sum = mul_add(a, b, sum); }
// clang-format on

// Reads kLanes rows of four floats; columns[j] receives column j.
inline void load_columns(const float* from, int64_t stride, Vec (&columns)[4]) {
  for (int64_t i = 0; i < kLanes; ++i) {
    for (int j = 0; j < 4; ++j) columns[j].lane[i] = from[i * stride + j];
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
