// log, exp, sine and cosine for float and double, each within 3 units in the last place. They use only
// exactly rounded operations, so every machine gives the same bits, and no branches, so loops vectorise.
#pragma once

#include <numbers>
#include <type_traits>

#include "math/scalar.h"

namespace rondel::math {

// Constants of the IEEE format of float or double.
template <class T>
struct FloatFormat {
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  using Bits = std::conditional_t<kIsFloat, uint32_t, uint64_t>;
  static constexpr unsigned kFraction = kIsFloat ? 23 : 52;
  static constexpr Bits kBias = kIsFloat ? 127 : 1023;
  static constexpr T kEpsilon = T(1) / static_cast<T>(Bits{1} << kFraction);
  // Adding this to a value rounds it to an integer, and leaves the integer in the low bits of the sum.
  static constexpr T kShift = T(1.5) / kEpsilon;
};

constexpr double inverse_factorial(int n) { return n == 0 ? 1.0 : inverse_factorial(n - 1) / n; }

// The sum of x^k / (First + Step * k)! for k from 0 to Terms - 1.
template <int First, int Step, int Terms, class T>
RONDEL_INLINE T factorial_series(T x) {
  constexpr auto coefficient = static_cast<T>(inverse_factorial(First));
  if constexpr (Terms == 1) {
    return coefficient;
  } else {
    return mul_add(x, factorial_series<First + Step, Step, Terms - 1>(x), coefficient);
  }
}

// The sum of x^k / (First + 2 k) for k from 0 to Terms - 1.
template <int First, int Terms, class T>
RONDEL_INLINE T odd_series(T x) {
  if constexpr (Terms == 1) {
    return T(1) / First;
  } else {
    return mul_add(x, odd_series<First + 2, Terms - 1>(x), T(1) / First);
  }
}

// The natural logarithm of a positive x that is not subnormal. Terms is as for `exp`.
template <class T, int Terms = (FloatFormat<T>::kIsFloat ? 4 : 10)>
RONDEL_INLINE T log(T x) {
  using Format = FloatFormat<T>;
  using Bits = typename Format::Bits;
  // x = m * 2^exponent, with m from sqrt(1/2) to sqrt(2).
  const Bits bits = bit_cast<Bits>(x);
  const Bits biased =
      (bits + bit_cast<Bits>(T(1)) - bit_cast<Bits>(T(std::numbers::sqrt2 / 2))) >> Format::kFraction;
  const T m = bit_cast<T>(bits - ((biased - Format::kBias) << Format::kFraction));
  const T exponent =
      bit_cast<T>(bit_cast<Bits>(T{Format::kShift}) + biased) - (Format::kShift + Format::kBias);
  const T s = (m - 1) / (m + 1);  // log m = 2 atanh s
  const T twice = s + s;
  const T log_m = mul_add(twice * (s * s), odd_series<3, Terms>(s * s), twice);
  return mul_add(exponent, T(std::numbers::ln2), log_m);
}

// Terms is the length of the series. Fewer than the default give less than T's precision.
template <class T, int Terms = (FloatFormat<T>::kIsFloat ? 8 : 14)>
RONDEL_INLINE T exp(T x) {
  using Format = FloatFormat<T>;
  using Bits = typename Format::Bits;
  constexpr T limit = Format::kBias;  // past which the result is zero or infinite
  constexpr auto ln2 = static_cast<T>(std::numbers::ln2);
  constexpr auto ln2_rest =
      static_cast<T>(Format::kIsFloat ? std::numbers::ln2 - ln2 : 2.3190468138462996e-17);
  const T shifted = x * T(std::numbers::log2e) + Format::kShift;
  const T k = shifted - Format::kShift;
  const T rest = mul_add(k, -ln2_rest, mul_add(k, -ln2, x));
  // 2^k itself may be out of range, so it comes in two factors. Their biased exponents add up to `both`.
  const Bits both = bit_cast<Bits>(shifted) + 2 * Format::kBias;
  const Bits first = both >> 1U;
  const T y = factorial_series<0, 1, Terms>(rest) * bit_cast<T>(first << Format::kFraction) *
              bit_cast<T>((both - first) << Format::kFraction);
  // Clamping x instead would make g++ fold each step above for both limits, and select after each.
  const T capped = limit < x ? T(__builtin_inff()) : y;
  return x < -limit ? T(0) : capped;
}

template <class T>
struct SinCos {
  T sin;
  T cos;
};

// The sine and cosine of the angle 2 pi * turns, for turns from 0 to 1.
template <class T>
RONDEL_INLINE SinCos<T> sincos_of_turns(T turns) {
  using Format = FloatFormat<T>;
  using Bits = typename Format::Bits;
  constexpr int terms = Format::kIsFloat ? 5 : 9;
  const T shifted = mul_add(turns, T(4), Format::kShift);
  const Bits quadrant = bit_cast<Bits>(shifted);
  const T angle = mul_add(turns, T(4), Format::kShift - shifted) * T(std::numbers::pi / 2);
  const auto sin = bit_cast<Bits>(angle * factorial_series<1, 2, terms>(-angle * angle));
  const auto cos = bit_cast<Bits>(factorial_series<0, 2, terms>(-angle * angle));
  const Bits swap = (sin ^ cos) & (Bits{0} - (quadrant & 1U));
  constexpr unsigned to_sign = 8 * sizeof(T) - 2;
  return {bit_cast<T>(sin ^ swap ^ ((quadrant & 2U) << to_sign)),
          bit_cast<T>(cos ^ swap ^ (((quadrant + 1) & 2U) << to_sign))};
}

}  // namespace rondel::math
