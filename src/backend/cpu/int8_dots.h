// Exact dot products of four int8 values, added into each int32 lane of a vector, in each form that CPUs
// offer. Highway 1.0 has none of them.
//
// A code is a quantised value, from -128 to 127. Each form is a struct with:
//   kCoding  the Coding that it expects the left side's codes in
//   kRows    the rows in a tile
//   left     loads four codes of a row as a `Left`
//   add      adds the dot products of a `Left` and a vector of weights to the sums
#pragma once

#include "backend/cpu/simd.h"
#include "backend/precision.h"
#include "system/cpu.h"

namespace rondel::cpu::RONDEL_ISA {

// How the codes of the left side are stored.
enum class Coding : uint8_t {
  plain,
  plus_128,  // as unsigned bytes, offset by 128
  // Each code's magnitude, and kSignsOffset bytes later its sign: -1 if it is negative, else 0. The product
  // of a negative code then comes out too small by its magnitude.
  sizes_and_signs,
};
inline constexpr int64_t kSignsOffset = 2 * kMaxInt8Depth + 64;

RONDEL_INLINE int32_t word_at(const int8_t* codes) {
  int32_t word = 0;
  __builtin_memcpy(&word, codes, sizeof word);
  return word;
}

#ifdef RONDEL_PORTABLE_LANES

struct Ints {
  int32_t lane[kLanes];
};

RONDEL_INLINE Ints load_ints(const void* from) {
  Ints result;
  __builtin_memcpy(&result, from, sizeof result);
  return result;
}

RONDEL_INLINE Ints all_ints(int32_t value) {
  Ints result;
  for (int32_t& lane : result.lane) lane = value;
  return result;
}

inline Vec as_floats(Ints sums) {
  Vec result;
  for (int64_t i = 0; i < kLanes; ++i) result.lane[i] = static_cast<float>(sums.lane[i]);
  return result;
}

inline Vec bits_as_floats(Ints sums) { return math::bit_cast<Vec>(sums); }

struct PlainDot {
  static constexpr Coding kCoding = Coding::plain;
  static constexpr int kRows = 1;
  using Left = const int8_t*;

  static Left left(const int8_t* codes) { return codes; }
  static void add(Ints& sums, Left codes, Ints weights) {
#ifdef __wasm__
    const v128_t left = wasm_i16x8_extend_low_i8x16(wasm_v128_load32_splat(codes));
    const v128_t right = wasm_v128_load(weights.lane);
    const v128_t low = wasm_i32x4_dot_i16x8(left, wasm_i16x8_extend_low_i8x16(right));
    const v128_t high = wasm_i32x4_dot_i16x8(left, wasm_i16x8_extend_high_i8x16(right));
    const v128_t fours =
        wasm_i32x4_add(wasm_i32x4_shuffle(low, high, 0, 2, 4, 6), wasm_i32x4_shuffle(low, high, 1, 3, 5, 7));
    wasm_v128_store(sums.lane, wasm_i32x4_add(wasm_v128_load(sums.lane), fours));
#else
    for (int64_t i = 0; i < 4 * kLanes; ++i)
      sums.lane[i / 4] += codes[i % 4] * reinterpret_cast<const int8_t*>(weights.lane)[i];
#endif
  }
};

// Calls visit(Dot{}) with the fastest form that this CPU has.
template <class Visitor>
RONDEL_INLINE void with_best_dot(const Visitor& visit) {
  visit(PlainDot{});
}

#else

using IntTag = hn::RebindToSigned<Floats>;
using Ints = hn::Vec<IntTag>;

RONDEL_INLINE Ints load_ints(const void* from) {
  return hn::LoadU(IntTag{}, static_cast<const int32_t*>(from));
}
RONDEL_INLINE Ints all_ints(int32_t value) { return hn::Set(IntTag{}, value); }
RONDEL_INLINE Vec as_floats(Ints sums) { return hn::ConvertTo(Floats{}, sums); }

RONDEL_INLINE Vec bits_as_floats(Ints sums) { return hn::BitCast(Floats{}, sums); }

struct BroadcastLeft {
  using Left = Ints;
  RONDEL_INLINE static Left left(const int8_t* codes) { return all_ints(word_at(codes)); }
};

#if HWY_ARCH_X86

// VPDPBUSD multiplies unsigned bytes by signed ones. AVX-VNNI (`Vex`) and AVX-512 encode it differently.
template <bool Vex>
struct VnniDot : BroadcastLeft {
  static constexpr Coding kCoding = Coding::plus_128;
  static constexpr int kRows = 6;

  RONDEL_INLINE static void add(Ints& sums, Left codes, Ints weights) {
    if constexpr (Vex) {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(codes.raw), "x"(weights.raw));
    } else {
      asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "v"(weights.raw));
    }
  }
};

// For CPUs without VNNI. With the codes' signs moved to the weights, a pair of products is from
// -2 * 128 * 128 to 2 * 128 * 127, and cannot saturate. The weights' bits are flipped instead of negated,
// since a true negation would compete with the multiplies for execution units.
struct PlainDot {
  static constexpr Coding kCoding = Coding::sizes_and_signs;
  static constexpr int kRows = 4;
  struct Left {
    Ints sizes;
    Ints signs;
  };

  RONDEL_INLINE static Left left(const int8_t* codes) {
    return {BroadcastLeft::left(codes), BroadcastLeft::left(codes + kSignsOffset)};
  }
  RONDEL_INLINE static void add(Ints& sums, Left codes, Ints weights) {
    const Ints flipped = hn::Xor(weights, codes.signs);
#if HWY_TARGET == HWY_AVX2
    const auto fours =
        _mm256_madd_epi16(_mm256_maddubs_epi16(codes.sizes.raw, flipped.raw), _mm256_set1_epi16(1));
#else
    const auto fours =
        _mm512_madd_epi16(_mm512_maddubs_epi16(codes.sizes.raw, flipped.raw), _mm512_set1_epi16(1));
#endif
    // In assembly, because g++ would otherwise compute all the products first, and spill them.
    asm volatile("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(fours));
  }
};

template <class Visitor>
RONDEL_INLINE void with_best_dot(const Visitor& visit) {
  const system::DotInstructions offered = system::dot_instructions;
  if constexpr (HWY_TARGET == HWY_AVX2) {
    if (offered.avx_vnni) return visit(VnniDot<HWY_TARGET == HWY_AVX2>{});
  }
  offered.avx512_vnni ? visit(VnniDot<false>{}) : visit(PlainDot{});
}

#else

struct ArmDot : BroadcastLeft {
  static constexpr Coding kCoding = Coding::plain;
  static constexpr int kRows = 6;

  RONDEL_INLINE static void add(Ints& sums, Left codes, Ints weights) {
    asm(".arch armv8.2-a+crypto+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(codes.raw), "w"(weights.raw));
  }
};

struct PlainDot : BroadcastLeft {
  static constexpr Coding kCoding = Coding::plain;
  static constexpr int kRows = 4;

  RONDEL_INLINE static void add(Ints& sums, Left codes, Ints weights) {
    const int8x16_t a = vreinterpretq_s8_s32(codes.raw);
    const int8x16_t b = vreinterpretq_s8_s32(weights.raw);
    const int32x4_t low_pairs = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    sums.raw = vaddq_s32(sums.raw, vpaddq_s32(low_pairs, vpaddlq_s16(vmull_high_s8(a, b))));
  }
};

template <class Visitor>
RONDEL_INLINE void with_best_dot(const Visitor& visit) {
  system::dot_instructions.arm ? visit(ArmDot{}) : visit(PlainDot{});
}

#endif
#endif

}  // namespace rondel::cpu::RONDEL_ISA
