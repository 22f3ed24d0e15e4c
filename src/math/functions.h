// The elementwise functions of a graph, for one number. Floats use only exactly rounded operations, so every
// machine gives the same bits, and selects in place of branches, so loops vectorise. NaN gives NaN.
#pragma once

#include <limits>

#include "math/elementary.h"
#include "math/large_angles.h"
#include "math/pointwise.h"

namespace rondel::math {

// The functions before `add` take one operand, `where` takes three, and the rest two.
// Comparisons give 1 or 0.
enum class Function : uint8_t {
  identity,
  negate,
  absolute,
  sign,
  relu,
  // From here to `elu`, for floats only. Some take the parameters alpha and beta.
  floor,
  ceil,
  round,
  square_root,
  exp,
  log,
  log_of_one_plus,
  sin,
  cos,
  atan,
  erf,
  sigmoid,
  tanh,
  softplus,
  clamp,         // to [alpha, beta]
  affine,        // alpha * x + beta
  hard_sigmoid,  // affine, clamped to [0, 1]
  hard_swish,    // x * hard_sigmoid(x)
  elu,           // alpha * (e^x - 1) below zero
  add,
  multiply,
  equal,
  subtract,
  subtract_from,  // b - a
  divide,
  maximum,
  minimum,
  less,
  less_or_equal,
  power,
  modulo,     // has the sign of b
  remainder,  // has the sign of a
  leaky,      // a * b below zero, else a
  where,
};

constexpr int operand_count(Function f) { return f < Function::add ? 1 : f == Function::where ? 3 : 2; }
constexpr bool needs_floats(Function f) { return f >= Function::floor && f < Function::add; }
constexpr bool commutes(Function f) { return f >= Function::add && f <= Function::equal; }
constexpr bool divides(Function f) {
  return f == Function::divide || f == Function::modulo || f == Function::remainder;
}

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

template <class T>
RONDEL_INLINE T round_down(T x) {
  return -ceiling(-x);
}

template <class T>
RONDEL_INLINE T copy_sign(T value, T sign) {
  return std::is_same_v<T, float> ? __builtin_copysignf(value, sign) : __builtin_copysign(value, sign);
}

template <class T>
RONDEL_INLINE T clamped(T x, T least, T most) {
  const T raised = x < least ? least : x;
  return most < raised ? most : raised;
}

// The natural logarithm of any x, including subnormals, zero, infinity and negative values.
template <class T>
RONDEL_INLINE T log_of_any(T x) {
  constexpr T smallest_normal = std::numeric_limits<T>::min();
  const bool is_tiny = x < smallest_normal;
  const T finite = log(is_tiny ? x * T(0x1p64) : x) - (is_tiny ? T(64 * std::numbers::ln2) : T(0));
  const T positive = x < kInfinity<T> ? finite : x;
  return x < 0 ? kNan<T> : x == 0 ? -kInfinity<T> : positive;
}

// The angle is reduced in float64, which leaves an error of about 1e-16 * |x|.
RONDEL_INLINE SinCos<double> sincos(double x) {
  const double turns = magnitude(x) * (std::numbers::inv_pi / 2);
  const SinCos<double> result = sincos_of_turns(turns - round_down(turns));
  return {copy_sign(1.0, x) * result.sin, result.cos};
}

// sin(x), or cos(x), within 2 units in the last place for |x| < 2^20. It is faster than a float64 sincos.
template <bool Cosine>
RONDEL_INLINE float sine(float x) {
  constexpr float shift = FloatFormat<float>::kShift;
  const float size = magnitude(x);
  // size = multiple * pi + rest, where the multiple is whole for a sine, and half way between for a cosine.
  const float shifted = mul_add(size, std::numbers::inv_pi_v<float>, Cosine ? 0.5F : 0.0F) + shift;
  const float multiple = (shifted - shift) - (Cosine ? 0.5F : 0.0F);
  // Pi, in three parts.
  const float rest = mul_add(multiple, 0x1.ee59dap-49F,
                             mul_add(multiple, 0x1.777a5cp-24F, mul_add(multiple, -0x1.921fb6p1F, size)));
  const float square = rest * rest;
  const float value = mul_add(-square * rest, factorial_series<3, 2, 6>(-square), rest);
  const uint32_t sign =
      (bit_cast<uint32_t>(shifted) << 31U) ^ (Cosine ? 0 : bit_cast<uint32_t>(x) & 1U << 31U);
  return bit_cast<float>(bit_cast<uint32_t>(value) ^ sign);
}

template <bool Cosine>
RONDEL_INLINE double sine(double x) {
  return Cosine ? sincos(x).cos : sincos(x).sin;
}

// As sincos, for any x, with an error of about 1e-16 whatever its size. It has branches, and is slower.
RONDEL_INLINE SinCos<double> sincos_of_any(double x) {
  if (!(magnitude(x) >= 1 && magnitude(x) < kInfinity<double>)) return sincos(x);
  const SinCos<double> result = sincos_of_turns(fraction_of_turn(magnitude(x)));
  return {copy_sign(1.0, x) * result.sin, result.cos};
}

// Within 3 units in the last place. Two identities bring the argument of the series below tan(pi / 8).
template <class T>
RONDEL_INLINE T atan(T x) {
  constexpr auto quarter = static_cast<T>(std::numbers::pi / 4);
  const T size = magnitude(x);
  const bool is_large = size > T(std::numbers::sqrt2 + 1);
  const bool is_middling = size > T(std::numbers::sqrt2 - 1);
  const T small = (is_large      ? T(-1)
                   : is_middling ? size - 1
                                 : size) /
                  (is_large      ? size
                   : is_middling ? size + 1
                                 : T(1));
  const T series = odd_series<3, (std::is_same_v<T, float> ? 8 : 19)>(-small * small);
  const T base = is_large ? 2 * quarter : is_middling ? quarter : T(0);
  return copy_sign(base + mul_add(-small * small * small, series, small), x);
}

// Within 4e-7: the Taylor series near zero, and beyond it formula 7.1.26 of Abramowitz and Stegun.
RONDEL_INLINE float erf(float x) {
  const float near = x * polynomial(x * x, 1.12837917F, -0.376126389F, 0.112837917F, -0.0268661706F,
                                    0.00522397763F, -0.000854832702F);
  const float t = 1 / mul_add(magnitude(x), 0.3275911F, 1.0F);
  const float tail =
      t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F);
  return magnitude(x) < 0.5F ? near : copy_sign(1 - tail * exp(-x * x), x);
}
RONDEL_INLINE double erf(double x) { return __builtin_erf(x); }

// log(1 + x), for a finite x above -1. The quotient corrects for the rounding of the sum.
template <class T>
RONDEL_INLINE T log_of_one_plus(T x) {
  const T sum = 1 + x;
  return sum == 1 ? x : log(sum) * (x / (sum - 1));
}

// base^b, for a base that is not negative. It is worked in float64 to about 1e-10, so that the result is
// exact wherever it is representable.
RONDEL_INLINE float power_of_size(float base, float b) {
  // No float is subnormal as a double.
  const auto logarithm = log<double, 6>(base);
  const auto size = static_cast<float>(exp<double, 10>(b * logarithm));
  const float limit = (base > 0) == (b > 0) ? kInfinity<float> : 0;  // for a base of 0 or infinity
  const float at_extreme = __builtin_isunordered(base, b) ? kNan<float> : limit;
  const float finite = base < kInfinity<float> ? size : at_extreme;
  const float positive = base > 0 ? finite : at_extreme;
  const float by_exponent = b == 0 ? 1 : positive;
  return base == 1 ? 1 : by_exponent;
}

RONDEL_INLINE double power_of_size(double base, double b) {
  return exp(b == 0 ? 0 : base == 1 ? 0 : b * log_of_any(base));
}

template <class T>
RONDEL_INLINE T power(T a, T b) {
  const T base = magnitude(a);
  T size = power_of_size(base, b);
  const T fraction = b == round_down(b) ? T(0) : T(1);
  if constexpr (std::is_same_v<T, double>) {
    // For exactness, small whole powers use repeated multiplication.
    double product = 1;
    double square = base;
    double rest = b;
#pragma GCC unroll 6
    for (int bit = 0; bit < 6; ++bit, square *= square) {
      const double half = round_down(rest / 2);
      product *= rest != 2 * half ? square : 1;
      rest = half;
    }
    size = rest + fraction == 0 && b >= 0 ? product : size;
  }
  const T whole_power = b - 2 * round_down(b / 2) == 1 ? copy_sign(size, a) : size;
  const T finite_negative = a == -kInfinity<T> ? T(0) : a;
  return (fraction == 0 ? T(0) : finite_negative) < 0 ? kNan<T> : whole_power;
}

// Integer arithmetic wraps around. A division by zero gives 0, and the caller reports it.
template <Function F, std::integral T>
RONDEL_INLINE T apply_to_integers(T a, T b) {
  using enum Function;
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool by_minus_one = std::is_signed_v<T> && b == T(-1);
  if constexpr (F == add) return x + y;
  if constexpr (F == subtract) return x - y;
  if constexpr (F == multiply) return x * y;
  if constexpr (F == divide) return b == 0 ? 0 : by_minus_one ? 0 - x : a / b;
  if constexpr (F == remainder) return b == 0 || by_minus_one ? 0 : a % b;
  uint64_t product = 1;  // the power
  if (std::cmp_less(b, 0) && x != 1 && ~x != 0) return 0;
  for (uint64_t base = x, rest = y; rest != 0; rest >>= 1U, base *= base) product *= rest % 2 == 1 ? base : 1;
  return product;
}

template <Function F, std::floating_point T>
RONDEL_INLINE T apply_to_floats(T a, T b, T alpha, T beta) {
  using enum Function;
  if constexpr (F == floor) return round_down(a);
  if constexpr (F == ceil) return ceiling(a);
  if constexpr (F == round) return std::is_same_v<T, float> ? __builtin_rintf(a) : __builtin_rint(a);
  if constexpr (F == square_root) return math::square_root(a);
  if constexpr (F == exp) return math::exp(a);
  if constexpr (F == log) return log_of_any(a);
  if constexpr (F == sin || F == cos) return sine<F == cos>(a);
  if constexpr (F == atan) return math::atan(a);
  if constexpr (F == erf) return math::erf(a);
  if constexpr (F == sigmoid) return math::sigmoid(a);
  if constexpr (F == tanh) return math::tanh(a);
  if constexpr (F == softplus) return math::relu(a) + math::log_of_one_plus(math::exp(-magnitude(a)));
  if constexpr (F == log_of_one_plus) return math::log_of_one_plus(a);
  if constexpr (F == clamp) return clamped(a, alpha, beta);
  if constexpr (F == affine) return mul_add(a, alpha, beta);
  if constexpr (F == hard_sigmoid) return clamped(mul_add(a, alpha, beta), T(0), T(1));
  if constexpr (F == hard_swish) return a * apply_to_floats<hard_sigmoid>(a, b, alpha, beta);
  if constexpr (F == elu) return a < 0 ? alpha * (math::exp(a) - 1) : a;
  if constexpr (F == add) return a + b;
  if constexpr (F == subtract) return a - b;
  if constexpr (F == multiply) return a * b;
  if constexpr (F == divide) return a / b;
  if constexpr (F == power) return math::power(a, b);
  if constexpr (F == remainder) return __builtin_fmod(a, b);
}

// Applies F to the operands a, b and c, ignoring those that F does not take.
template <Function F, class T>
RONDEL_INLINE T apply(T a, T b, T c, T alpha, T beta) {
  using enum Function;
  constexpr bool is_float = std::floating_point<T>;
  const auto is_negative = [](T x) RONDEL_LAMBDA { return std::is_signed_v<T> && x <= 0 && x != 0; };
  if constexpr (F == identity) {
    return a;
  } else if constexpr (F == negate) {
    return is_float ? -a : apply<subtract>(T(0), a, c, alpha, beta);
  } else if constexpr (F == subtract_from) {
    return apply<subtract>(b, a, c, alpha, beta);
  } else if constexpr (F == absolute) {
    if constexpr (is_float) return magnitude(a);
    return is_negative(a) ? apply<negate>(a, b, c, alpha, beta) : a;
  } else if constexpr (F == sign) {
    return a > 0 ? T(1) : is_negative(a) ? T(-1) : a;
  } else if constexpr (F == relu) {
    return a <= 0 ? T(0) : a;
  } else if constexpr (F == maximum || F == minimum) {
    const T picked = (F == maximum ? a < b : b < a) ? b : a;
    return b == b ? picked : b;  // NOLINT(misc-redundant-expression): false for NaN
  } else if constexpr (F == equal || F == less || F == less_or_equal) {
    return (F == equal ? a == b : F == less ? a < b : a <= b) ? T(1) : T(0);
  } else if constexpr (F == modulo) {
    const T rest = apply<remainder>(a, b, c, alpha, beta);
    return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
  } else if constexpr (F == leaky) {
    return is_negative(a) ? apply<multiply>(a, b, c, alpha, beta) : a;
  } else if constexpr (F == where) {
    return a != 0 ? b : c;
  } else if constexpr (is_float) {
    return apply_to_floats<F>(a, b, alpha, beta);
  } else {
    return apply_to_integers<F>(a, b);
  }
}

}  // namespace rondel::math
