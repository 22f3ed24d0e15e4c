// Activations in float32, for a float or a vector of them, built from the primitives of scalar.h alone.
// NaN gives NaN: every clamp is a compare and a select. The double overloads serve the reference.
#pragma once

#include "math/scalar.h"

namespace rondel::math {

// e^x = power * (1 + fraction), with `power` a power of two.
template <class V>
struct Exponential {
  V power;
  V fraction;
};

// For |x| up to 80.
template <class V>
RONDEL_INLINE Exponential<V> split_exponential(V x) {
  // Adding this rounds to an integer n, and leaves n plus the exponent's bias in the low bits.
  const V shift(0x1.8p23F + 127.0F);
  const V shifted = mul_add(x, V(1.44269504F), shift);
  const V r = mul_add(shifted - shift, V(-0.693147182F), x);  // x - n ln 2, within +-0.347
  // The minimax fit of (e^r - 1) / r, with a relative error of 1.3e-8.
  V series = mul_add(r, V(0.0013882521F), V(0.0083665205F));
  series = mul_add(r, series, V(0.0416672F));
  series = mul_add(r, series, V(0.16666543F));
  series = mul_add(r, series, V(0.49999997F));
  series = mul_add(r, series, V(1.0F));
  return {low_bits_as_exponent(shifted), r * series};
}

// Within 4 units in the last place. Zero below -40, where the true value is under 4.3e-18, so that the
// product of two gates is never subnormal.
template <class V>
RONDEL_INLINE V sigmoid(V x) {
  const V limit(40.0F);
  const V minus_x = -x;
  const Exponential<V> e = split_exponential(select(limit < x, -limit, minus_x));
  return zero_where(limit < minus_x, V(1.0F) / mul_add(e.power, e.fraction, e.power + V(1.0F)));
}

// Within 4 units in the last place, also near zero, and exactly 1 from 9.1 up.
template <class V>
RONDEL_INLINE V tanh(V x) {
  const V twice = magnitude(x + x);
  const Exponential<V> e = split_exponential(select(V(20.0F) < twice, V(20.0F), twice));
  const V minus_one = mul_add(e.power, e.fraction, e.power - V(1.0F));
  return with_sign_of(minus_one / (minus_one + V(2.0F)), x);
}

// Zeroes what is too small to matter. States and gradients that decay would otherwise linger as
// subnormals, which some CPUs take a hundred cycles over. The margin leaves room for a weight of 2^-26.
template <class V>
RONDEL_INLINE V flush_tiny(V x) {
  return zero_where(magnitude(x) < V(0x1p-100F), x);
}

RONDEL_INLINE double sigmoid(double x) { return 1.0 / (1.0 + std::exp(-x)); }
RONDEL_INLINE double tanh(double x) { return std::tanh(x); }
RONDEL_INLINE double flush_tiny(double x) { return x; }

template <class V>
RONDEL_INLINE V relu(V x) {
  return zero_where(x <= V(0.0F), x);
}

// Each takes the function's output, and the gradient for that output.
template <class V>
RONDEL_INLINE V sigmoid_gradient(V y, V dy) {
  return dy * (y * (V(1.0F) - y));
}

template <class V>
RONDEL_INLINE V tanh_gradient(V y, V dy) {
  return dy * mul_add(-y, y, V(1.0F));
}

template <class V>
RONDEL_INLINE V relu_gradient(V y, V dy) {
  return zero_where(y <= V(0.0F), dy);
}

}  // namespace rondel::math
