// Activations in float32, for a float or a vector of them, built from the primitives of scalar.h alone.
// NaN gives NaN: every clamp is a compare and a select. The double overloads serve the reference.
#pragma once

#include "math/scalar.h"

namespace rondel::math {

// e^(rate * x) = power * e^(rate * rest), with `power` a power of two and |rate * rest| <= ln(2) / 2.
template <class V>
struct Reduced {
  V power;
  V rest;
};

// Range reduction for the exponential, for |rate * x| up to 80.
template <class V>
RONDEL_INLINE Reduced<V> reduce_exponent(V x, float rate) {
  // Adding this rounds to an integer, and leaves the integer plus the exponent's bias in the low bits.
  const V shift(0x1.8p23F + 127.0F);
  const V shifted = mul_add(x, V(1.44269504F * rate), shift);
  return {low_bits_as_exponent(shifted), mul_add(shifted - shift, V(-0.693147182F / rate), x)};
}

// The polynomial with these coefficients, lowest first.
template <class V, class... Rest>
RONDEL_INLINE V polynomial(V x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return V(constant);
  } else {
    return mul_add(x, polynomial(x, rest...), V(constant));
  }
}

// Within 5 units in the last place. Zero below -40, where the true value is under 4.3e-18, so that the
// product of two gates is never subnormal.
template <class V>
RONDEL_INLINE V sigmoid(V x) {
  const Reduced<V> e = reduce_exponent(at_most(x, V(40.0F)), -1.0F);
  // The minimax fit of e^-rest, with a relative error of 9.2e-8.
  const V series =
      polynomial(e.rest, 1.0F, -0.9999997F, 0.4999915F, -0.16667637F, 0.041897975F, -0.008290306F);
  return zero_where(x < V(-40.0F), V(1.0F) / mul_add(e.power, series, V(1.0F)));
}

// Within 5 units in the last place, also near zero; exactly 1 or -1 from 9.1 outwards, and never beyond.
// Working on |x| makes the sum below exact near saturation, where the gradient 1 - y^2 magnifies errors.
template <class V>
RONDEL_INLINE V tanh(V x) {
  const Reduced<V> e = reduce_exponent(at_most(magnitude(x), V(10.0F)), 2.0F);
  // The minimax fit of (e^(2 rest) - 1) / rest, with a relative error of 1.3e-8.
  const V series = polynomial(e.rest, 2.0F, 1.9999999F, 1.3333235F, 0.6666752F, 0.26772866F, 0.08884814F);
  const V minus_one = mul_add(e.power * e.rest, series, e.power - V(1.0F));  // e^|2x| - 1
  return with_sign_of(minus_one / (minus_one + V(2.0F)), x);
}

// Zeroes values below 2^-100. States and gradients that decay would otherwise linger as subnormals, which
// cost some CPUs a hundred cycles. The margin keeps the product with a weight as small as 2^-26 normal.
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

// The gradients of the activations. Each takes the activation's output y, and the gradient dy of that output.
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
