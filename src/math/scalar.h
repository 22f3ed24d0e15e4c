// The primitives that the formulas in math/ are written in, for one float or double.
//
// A vector type takes part by offering the same functions. Each is one exactly rounded IEEE
// operation or moves bits, which is why every instruction set gives the same result.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>

#ifdef __wasm__
#include <wasm_simd128.h>
#endif

// Formulas are always inlined: an out-of-line copy would pass vectors through memory, and one compiled
// for a wide instruction set could be picked by the linker for every caller.
#ifdef __CUDACC__
#define RONDEL_INLINE __host__ __device__ __forceinline__
#define RONDEL_LAMBDA
#else
#define RONDEL_INLINE inline __attribute__((always_inline))
#define RONDEL_LAMBDA __attribute__((always_inline))
#endif

namespace rondel::math {

template <class Body, int... Indices>
RONDEL_INLINE void call_for_each(const Body& body, std::integer_sequence<int, Indices...> /*indices*/) {
  (body(std::integral_constant<int, Indices>{}), ...);
}

// Calls body(0), ..., body(Count - 1) with constants, so that arrays indexed by them stay in registers.
// It does not recurse, since the compiler would copy all the calls so far at each level.
template <int Count, class Body>
RONDEL_INLINE void unrolled(const Body& body) {
  call_for_each(body, std::make_integer_sequence<int, Count>{});
}

// A stand-in for std::bit_cast, which GPU code cannot call.
template <class To, class From>
RONDEL_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

// WebAssembly's only fused multiply-add is a vector instruction of relaxed SIMD, and std::fma is a slow call.
// So its kernels use the first, or else round twice.
#if defined(__wasm_relaxed_simd__)
RONDEL_INLINE float mul_add(float a, float b, float c) {
  return wasm_f32x4_extract_lane(
      wasm_f32x4_relaxed_madd(wasm_f32x4_splat(a), wasm_f32x4_splat(b), wasm_f32x4_splat(c)), 0);
}
RONDEL_INLINE double mul_add(double a, double b, double c) {
  return wasm_f64x2_extract_lane(
      wasm_f64x2_relaxed_madd(wasm_f64x2_splat(a), wasm_f64x2_splat(b), wasm_f64x2_splat(c)), 0);
}
#elif defined(__wasm__) && defined(RONDEL_ISA)
RONDEL_INLINE float mul_add(float a, float b, float c) { return a * b + c; }
RONDEL_INLINE double mul_add(double a, double b, double c) { return a * b + c; }
#else
RONDEL_INLINE float mul_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
RONDEL_INLINE double mul_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
#endif

RONDEL_INLINE float magnitude(float x) { return __builtin_fabsf(x); }

RONDEL_INLINE double magnitude(double x) { return __builtin_fabs(x); }
RONDEL_INLINE float square_root(float x) { return __builtin_sqrtf(x); }
RONDEL_INLINE double square_root(double x) { return __builtin_sqrt(x); }
RONDEL_INLINE float ceiling(float x) { return __builtin_ceilf(x); }
RONDEL_INLINE double ceiling(double x) { return __builtin_ceil(x); }

// min(x, limit), where a NaN in x stays NaN.
RONDEL_INLINE float at_most(float x, float limit) { return limit < x ? limit : x; }

// `value`, which must not be negative, with the sign of `sign`.
RONDEL_INLINE float with_sign_of(float value, float sign) { return __builtin_copysignf(value, sign); }

template <std::floating_point T>
RONDEL_INLINE T zero_where(bool condition, T value) {
  return condition ? T(0) : value;
}

// Moves the lowest bits of the significand into the exponent field.
RONDEL_INLINE float low_bits_as_exponent(float x) { return bit_cast<float>(bit_cast<uint32_t>(x) << 23U); }

}  // namespace rondel::math
