// Conversions between float32 and the low-precision floats of 16, 8 and 4 bits, without branches, so that
// loops vectorise. Conversion from float32 rounds to nearest, ties to even.
#pragma once

#include <type_traits>

#include "math/scalar.h"
#include "rondel/dtype.h"

namespace rondel::math {

// How a format represents NaN and infinity, and what overflow gives.
enum class Specials {
  ieee,           // infinities and NaNs; overflow gives infinity
  saturating,     // one NaN of each sign, no infinity
  unsigned_zero,  // negative zero's code is the one NaN, which overflow gives too
  none,           // NaN and overflow give the largest value
};

// A float with a sign bit, `Exponent` and `Fraction` bits, and an exponent bias. A Code is its bit pattern.
template <unsigned Exponent, unsigned Fraction, int Bias, Specials Kind>
struct SmallFloat {
  using Code = std::conditional_t<(Exponent + Fraction > 7), uint16_t, uint8_t>;
  static constexpr unsigned kDropped = 23 - Fraction;
  static constexpr int32_t kSign = 1 << (Exponent + Fraction);
  static constexpr int32_t kInfinity = kSign - (1 << Fraction);
  static constexpr int32_t kRebias = (127 - Bias) << 23;
  static constexpr int32_t kFloatInfinity = 0x7F800000;

  // 2^exponent, for an exponent in float32's normal range.
  RONDEL_INLINE static float two_to(int exponent) { return bit_cast<float>((127 + exponent) << 23); }

  RONDEL_INLINE static Code from_float32(float x) {
    const auto bits = bit_cast<uint32_t>(x);
    const auto size = static_cast<int32_t>(bits & 0x7FFFFFFFU);
    const auto sign = static_cast<int32_t>(bits >> (31 - Exponent - Fraction)) & kSign;
    const bool is_nan = size > kFloatInfinity;
    const auto round = [](uint32_t wide) RONDEL_LAMBDA {
      return wide + (1U << (kDropped - 1)) - 1 + (wide >> kDropped & 1U);
    };
    // With float32's own exponent, the sign can stay in place, and overflow carries into infinity.
    if constexpr (kRebias == 0)
      return static_cast<Code>((__builtin_isnan(x) ? 0x7FC00000U : round(bits)) >> kDropped);
    auto code = static_cast<int32_t>(round(static_cast<uint32_t>(size - kRebias)) >> kDropped);
    // For a subnormal result, adding `anchor` does the rounding: the sum's last place is the least subnormal.
    const float anchor = two_to(24 - Bias - static_cast<int>(Fraction));
    const int32_t subnormal = bit_cast<int32_t>(bit_cast<float>(size) + anchor) - bit_cast<int32_t>(anchor);
    code = size < kRebias + (1 << 23) ? subnormal : code;
    const auto capped = [&](int32_t most) RONDEL_LAMBDA { return code < most ? code : most; };
    if constexpr (Kind == Specials::ieee) {
      // A quiet NaN that keeps the top of the payload, as CPUs do when they convert to float16. A code of one
      // byte has no room for a payload.
      const int32_t nan =
          sizeof(Code) == 1 ? kSign - 1 : kInfinity | ((size | 1 << 22) >> kDropped & ((1 << Fraction) - 1));
      return static_cast<Code>(sign | (is_nan ? nan : capped(kInfinity)));
    } else if constexpr (Kind == Specials::saturating) {
      return static_cast<Code>(sign | (is_nan ? kSign - 1 : capped(kSign - 2)));
    } else if constexpr (Kind == Specials::unsigned_zero) {
      return static_cast<Code>(code == 0 ? 0 : sign | capped(kSign));
    } else {
      return static_cast<Code>(sign | capped(kSign - 1));
    }
  }

  RONDEL_INLINE static float to_float32(Code bits) {
    if constexpr (kRebias == 0) return bit_cast<float>(uint32_t{bits} << kDropped);
    const int32_t code = bits & (kSign - 1);
    const uint32_t sign = static_cast<uint32_t>(bits & kSign) << (31 - Exponent - Fraction);
    int32_t size = (code << kDropped) + kRebias;
    constexpr int32_t nan = kFloatInfinity | 1 << 22;
    const float subnormal = static_cast<float>(code) * two_to(1 - Bias - static_cast<int>(Fraction));
    size = code < 1 << Fraction ? bit_cast<int32_t>(subnormal) : size;
    if constexpr (Kind == Specials::ieee)
      size = code < kInfinity ? size : code == kInfinity ? kFloatInfinity : code << kDropped | nan;
    if constexpr (Kind == Specials::saturating) size = code == kSign - 1 ? nan : size;
    if constexpr (Kind == Specials::unsigned_zero) size = bits == kSign ? nan : size;
    return bit_cast<float>(sign | static_cast<uint32_t>(size));
  }
};

using Float16 = SmallFloat<5, 10, 15, Specials::ieee>;
using BFloat16 = SmallFloat<8, 7, 127, Specials::ieee>;
using Float4 = SmallFloat<2, 1, 1, Specials::none>;

// A power of two from 2^-127, with no sign and no zero. Ties round up, except below 2^-126.
struct Float8E8M0 {
  using Code = uint8_t;

  RONDEL_INLINE static Code from_float32(float x) {
    const uint32_t size = bit_cast<uint32_t>(x) & 0x7FFFFFFFU;
    const uint32_t code = (size + 0x3FFFFFU + (size >> 23U == 0 ? 0 : 1)) >> 23U;
    return static_cast<Code>(code < 0xFF ? code : 0xFF);
  }

  RONDEL_INLINE static float to_float32(Code code) {
    return bit_cast<float>(uint32_t{code} << 23U | (code == 0 || code == 0xFF ? 1U << 22U : 0));
  }
};

// Calls visitor(Format{}) for a float of 16 or 8 bits.
template <class Visitor>
RONDEL_INLINE void visit_small_float(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::float16:
      return visitor(Float16{});
    case DType::bfloat16:
      return visitor(BFloat16{});
    case DType::float8_e4m3fn:
      return visitor(SmallFloat<4, 3, 7, Specials::saturating>{});
    case DType::float8_e4m3fnuz:
      return visitor(SmallFloat<4, 3, 8, Specials::unsigned_zero>{});
    case DType::float8_e5m2:
      return visitor(SmallFloat<5, 2, 15, Specials::ieee>{});
    case DType::float8_e5m2fnuz:
      return visitor(SmallFloat<5, 2, 16, Specials::unsigned_zero>{});
    default:
      return visitor(Float8E8M0{});
  }
}

}  // namespace rondel::math
