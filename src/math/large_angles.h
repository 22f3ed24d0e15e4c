// Reduces an angle of any size to a fraction of a turn, by the method of Payne and Hanek: only the bits of
// 1 / (2 pi) that reach the fraction are multiplied, in integers.
#pragma once

#include "math/scalar.h"

namespace rondel::math {

// The fractional part of x / (2 pi), within 2^-53, for a finite x of at least 1.
RONDEL_INLINE double fraction_of_turn(double x) {
  // The binary digits of 1 / (2 pi) after the point, 32 to a word.
  constexpr uint32_t words[] = {
      0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA, 0xF7AEF158,
      0x6DC91B8E, 0x909374B8, 0x01924BBA, 0x82746487, 0x3F877AC7, 0x2C4A69CF, 0xBA208D7D, 0x4BAED121,
      0x3A671C09, 0xAD17DF90, 0x4E64758E, 0x60D4CE7D, 0x272117E2, 0xEF7E4A0E, 0xC7FE25FF, 0xF7816603,
      0xFBCBC462, 0xD6829B47, 0xDB4D9FB3, 0xC9F2C26D, 0xD3D18FD9, 0xA797FA8B, 0x5D49EEB1, 0xFAF97C5E,
      0xCF41CE7D, 0xE294A4BA, 0x9AFED7EC, 0x47E35742, 0x1580CC11};
  // x = significand * 2^exponent
  const auto bits = bit_cast<uint64_t>(x);
  const uint64_t significand = (bits & ((uint64_t{1} << 52U) - 1)) | uint64_t{1} << 52U;
  const int exponent = static_cast<int>(bits >> 52U) - 1075;
  // The 32 digits that follow the first `skipped`, which may be negative.
  const auto digits_after = [&](int skipped) RONDEL_LAMBDA -> uint64_t {
    const int word = (skipped + 64) / 32 - 2;
    const uint64_t pair = uint64_t{word < 0 ? 0 : words[word]} << 32U | (word < -1 ? 0 : words[word + 1]);
    return pair << static_cast<unsigned>((skipped + 64) % 32) >> 32U;
  };
  // The top 64 bits of the fraction. Digits before `exponent` only add whole turns, as overflow does here.
  const uint64_t high = significand >> 32U;
  const uint64_t low = significand & 0xFFFFFFFFU;
  const uint64_t third = digits_after(exponent + 64);
  const uint64_t fraction = significand * (digits_after(exponent) << 32U | digits_after(exponent + 32)) +
                            high * third + (low * third >> 32U) + (high * digits_after(exponent + 96) >> 32U);
  return static_cast<double>(fraction >> 11U) * 0x1p-53;
}

}  // namespace rondel::math
