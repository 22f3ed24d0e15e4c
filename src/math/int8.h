// int8 quantisation: floats as integers from -127 to 127 times one scale.
//
// A scale has 16 significant bits, so integer * scale is exact, and quantising it again changes nothing. That
// is why a file can hold the integers in place of the weights.
#pragma once

#include <cstdint>
#include <limits>

#include "math/scalar.h"

namespace rondel::math {

struct Int8Scale {
  float scale;  // NaN if a value is not finite
  float inverse;

  // The scale for `count` values that lie `stride` apart.
  RONDEL_INLINE static Int8Scale of(const float* values, int64_t count, int64_t stride = 1) {
    int32_t largest = 0;  // the largest magnitude, as bits, in which NaN compares above all else
    for (int64_t i = 0; i < count; ++i) {
      const int32_t size = bit_cast<int32_t>(values[i * stride]) & 0x7FFFFFFF;
      largest = size > largest ? size : largest;
    }
    if (largest >= 0x7F800000) return {std::numeric_limits<float>::quiet_NaN(), 0};
    if (bit_cast<float>(largest) < 0x1p-100F) return {0, 0};
    const float scale = bit_cast<float>((bit_cast<int32_t>(bit_cast<float>(largest) / 127) + 0xFF) & ~0xFF);
    return {scale, 1 / scale};
  }

  // Quantises a value. Adding 1.5 * 2^23 rounds it to the nearest integer, which is left in the low bits.
  RONDEL_INLINE int8_t code(float value) const {
    return static_cast<int8_t>(bit_cast<int32_t>(value * inverse + 0x1.8p23F));
  }
};

}  // namespace rondel::math
