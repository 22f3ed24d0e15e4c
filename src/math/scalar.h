// The primitives that the formulas in math/ are written in, for one float or double.
//
// A vector type takes part by offering the same functions. Each is one exactly rounded IEEE
// operation or moves bits, which is why every instruction set gives the same result.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>

// Formulas are always inlined: an out-of-line copy would pass vectors through memory, and one compiled
// for a wide instruction set could be picked by the linker for every caller.
#define RONDEL_INLINE inline __attribute__((always_inline))

namespace rondel::math {

RONDEL_INLINE float mul_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
RONDEL_INLINE double mul_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

RONDEL_INLINE float magnitude(float x) { return __builtin_fabsf(x); }

// NaN stays NaN.
RONDEL_INLINE float at_most(float x, float limit) { return limit < x ? limit : x; }

// `value` is not negative.
RONDEL_INLINE float with_sign_of(float value, float sign) { return __builtin_copysignf(value, sign); }

template <std::floating_point T>
RONDEL_INLINE T zero_where(bool condition, T value) {
  return condition ? T(0) : value;
}

// Moves the lowest bits of the significand into the exponent field.
RONDEL_INLINE float low_bits_as_exponent(float x) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(x) << 23U);
}

}  // namespace rondel::math
