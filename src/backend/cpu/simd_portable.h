// `Vec` for any CPU, and for WebAssembly: the primitives of math/scalar.h, on the compiler's vector
// extension.
//
// Highway's own fallback targets round a multiply-add twice, so they cannot give the same bits. The
// width is a build setting, which lets the tests run AVX-512's tile shapes on a CPU without it.
#pragma once

#include <cstdint>

#include "math/low_precision_floats.h"
#include "math/scalar.h"

namespace rondel::cpu::RONDEL_ISA {

inline constexpr int64_t kLanes = RONDEL_PORTABLE_LANES;
#ifdef __wasm__
inline constexpr bool kNativeVectors = true;
#define RONDEL_BY_LANE RONDEL_INLINE
#else
inline constexpr bool kNativeVectors = false;  // so the kernels do not unroll, which would only add code
// Lane-by-lane functions are kept out of line, since inlining them everywhere would only add code.
#define RONDEL_BY_LANE inline __attribute__((noinline))
#endif
inline constexpr int kRegisters = kLanes < 16 ? 16 : 32;

// The compiler's own vectors, which it maps to whatever registers the CPU has.
using FloatLanes = float __attribute__((vector_size(kLanes * sizeof(float))));
using BitLanes = int32_t __attribute__((vector_size(kLanes * sizeof(float))));

struct Vec {
  FloatLanes lane;

  Vec() = default;
  RONDEL_INLINE Vec(FloatLanes value) : lane(value) {}
  // Subtracting zero keeps every value, where adding it would turn -0 into 0.
  RONDEL_INLINE explicit Vec(float value) : lane(value - FloatLanes{}) {}

  RONDEL_INLINE static Vec load(const float* from) {
    Vec result;
    __builtin_memcpy(&result.lane, from, sizeof lane);
    return result;
  }
  RONDEL_INLINE void store(float* to) const { __builtin_memcpy(to, &lane, sizeof lane); }

  template <class Format>
  __attribute__((noinline)) static Vec load_low_precision(const void* from) {
    Vec result(0.0F);
    for (int64_t i = 0; i < kLanes; ++i)
      result.lane[i] = Format::to_float32(static_cast<const uint16_t*>(from)[i]);
    return result;
  }
  static Vec load_float16(const void* from) { return load_low_precision<math::Float16>(from); }
  static Vec load_bfloat16(const void* from) { return load_low_precision<math::BFloat16>(from); }

  RONDEL_BY_LANE static Vec load_first(const float* from, int64_t count) {
    Vec result(0.0F);
    for (int i = 0; i < kLanes - 1; ++i) result.lane[i] = i < count ? from[i] : 0;
    return result;
  }
  RONDEL_BY_LANE void store_first(float* to, int64_t count) const {
    for (int i = 0; i < kLanes - 1; ++i) {
      if (i < count) to[i] = lane[i];
    }
  }
};

// All ones in the lanes where a comparison holds.
struct Mask {
  BitLanes lane;
};

RONDEL_INLINE BitLanes bits_of(Vec x) { return reinterpret_cast<BitLanes>(x.lane); }
RONDEL_INLINE Vec from_bits(BitLanes bits) { return reinterpret_cast<FloatLanes>(bits); }

RONDEL_INLINE Vec operator+(Vec a, Vec b) { return a.lane + b.lane; }
RONDEL_INLINE Vec operator-(Vec a, Vec b) { return a.lane - b.lane; }
RONDEL_INLINE Vec operator*(Vec a, Vec b) { return a.lane * b.lane; }
RONDEL_INLINE Vec operator/(Vec a, Vec b) { return a.lane / b.lane; }
RONDEL_INLINE Vec operator-(Vec a) { return -a.lane; }
RONDEL_INLINE Mask operator<(Vec a, Vec b) { return {a.lane < b.lane}; }
RONDEL_INLINE Mask operator<=(Vec a, Vec b) { return {a.lane <= b.lane}; }

// On a CPU without fused multiply-add, this calls fmaf for each lane.
RONDEL_BY_LANE Vec mul_add(Vec a, Vec b, Vec c) {
#if defined(__wasm_relaxed_simd__)
  return __builtin_wasm_relaxed_madd_f32x4(a.lane, b.lane, c.lane);
#elif defined(__wasm__)
  return a * b + c;
#else
  for (int64_t i = 0; i < kLanes; ++i) c.lane[i] = math::mul_add(a.lane[i], b.lane[i], c.lane[i]);
  return c;
#endif
}
RONDEL_INLINE void accumulate(Vec& sum, Vec a, Vec b) { sum = mul_add(a, b, sum); }

RONDEL_INLINE Vec magnitude(Vec x) { return from_bits(bits_of(x) & INT32_MAX); }
RONDEL_INLINE Vec with_sign_of(Vec value, Vec sign) {
  return from_bits(bits_of(magnitude(value)) | (bits_of(sign) & INT32_MIN));
}
RONDEL_INLINE Vec zero_where(Mask mask, Vec value) { return from_bits(bits_of(value) & ~mask.lane); }
RONDEL_INLINE Vec either(Mask mask, Vec a, Vec b) {
  return from_bits((bits_of(a) & mask.lane) | (bits_of(b) & ~mask.lane));
}
RONDEL_INLINE Vec at_most(Vec x, Vec limit) { return limit.lane < x.lane ? limit.lane : x.lane; }
RONDEL_INLINE Vec low_bits_as_exponent(Vec x) { return from_bits((bits_of(x) & 0x1FF) << 23); }

// Reads kLanes rows of four floats; columns[j] receives column j.
RONDEL_BY_LANE void load_columns(const float* from, int64_t stride, Vec (&columns)[4]) {
  for (int64_t i = 0; i < kLanes; ++i) {
    const float* const row = from + i * stride;
    for (int j = 0; j < 4; ++j) columns[j].lane[i] = row[j];
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
