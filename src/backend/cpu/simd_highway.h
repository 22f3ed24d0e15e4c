// `Vec` on Highway's static target: the primitives of math/scalar.h, a vector at a time.
#pragma once

#include <hwy/highway.h>

#include <cstdint>

#include "math/scalar.h"

HWY_BEFORE_NAMESPACE();
namespace rondel::cpu::RONDEL_ISA {

namespace hn = hwy::HWY_NAMESPACE;

static_assert(HWY_NATIVE_FMA, "MulAdd must round once, as std::fma does");
static_assert(!HWY_HAVE_SCALABLE, "the kernels need a vector width that is known when compiling");

using Floats = hn::ScalableTag<float>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats{});
inline constexpr bool kNativeVectors = true;
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX2 ? 16 : 32;

// Without AVX-512, partial loads and stores recurse on half vectors: on some CPUs masked ones
// fault, or are slow.
template <class Tag>
RONDEL_INLINE hn::Vec<Tag> load_halves(Tag tag, const float* from, int64_t count) {
  constexpr int64_t half = hn::MaxLanes(Tag{}) / 2;
  if constexpr (half == 0) {
    return hn::Zero(tag);
  } else {
    const hn::Half<Tag> half_tag;
    const auto rest = load_halves(half_tag, from + (count & half), count);
    if ((count & half) == 0) return hn::Combine(tag, hn::Zero(half_tag), rest);
    return hn::Combine(tag, rest, hn::LoadU(half_tag, from));
  }
}

template <class Tag>
RONDEL_INLINE void store_halves(Tag /*tag*/, hn::Vec<Tag> value, float* to, int64_t count) {
  constexpr int64_t half = hn::MaxLanes(Tag{}) / 2;
  if constexpr (half > 0) {
    const hn::Half<Tag> half_tag;
    auto rest = hn::LowerHalf(half_tag, value);
    if ((count & half) != 0) {
      hn::StoreU(rest, half_tag, to);
      rest = hn::UpperHalf(half_tag, value);
    }
    store_halves(half_tag, rest, to + (count & half), count);
  }
}

// Four floats from each of the rows 0, 4, 8, ..., side by side.
template <class Tag>
RONDEL_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* from, int64_t stride) {
  constexpr int64_t half = hn::MaxLanes(Tag{}) / 2;
  if constexpr (half == 2) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half_tag;
    return hn::Combine(tag, load_quads(half_tag, from + half * stride, stride),
                       load_quads(half_tag, from, stride));
  }
}

struct Vec {
  hn::Vec<Floats> raw;

  Vec() = default;
  RONDEL_INLINE Vec(hn::Vec<Floats> value) : raw(value) {}
  RONDEL_INLINE explicit Vec(float value) : raw(hn::Set(Floats{}, value)) {}

  RONDEL_INLINE static Vec load(const float* from) { return hn::LoadU(Floats{}, from); }
  RONDEL_INLINE void store(float* to) const { hn::StoreU(raw, Floats{}, to); }

  RONDEL_INLINE static Vec load_float16(const void* from) {
    return hn::PromoteTo(
        Floats{}, hn::LoadU(hn::Rebind<hwy::float16_t, Floats>{}, static_cast<const hwy::float16_t*>(from)));
  }
  RONDEL_INLINE static Vec load_bfloat16(const void* from) {
    const auto codes = hn::LoadU(hn::Rebind<uint16_t, Floats>{}, static_cast<const uint16_t*>(from));
    return hn::BitCast(Floats{}, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Floats>{}, codes)));
  }

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  RONDEL_INLINE static Vec load_first(const float* from, int64_t count) {
    return hn::MaskedLoad(hn::FirstN(Floats{}, count), Floats{}, from);
  }
  RONDEL_INLINE void store_first(float* to, int64_t count) const {
    hn::BlendedStore(raw, hn::FirstN(Floats{}, count), Floats{}, to);
  }
#else
  RONDEL_INLINE static Vec load_first(const float* from, int64_t count) {
    return load_halves(Floats{}, from, count);
  }
  RONDEL_INLINE void store_first(float* to, int64_t count) const { store_halves(Floats{}, raw, to, count); }
#endif
};

struct Mask {
  hn::Mask<Floats> raw;
};

RONDEL_INLINE Vec operator+(Vec a, Vec b) { return hn::Add(a.raw, b.raw); }
RONDEL_INLINE Vec operator-(Vec a, Vec b) { return hn::Sub(a.raw, b.raw); }
RONDEL_INLINE Vec operator*(Vec a, Vec b) { return hn::Mul(a.raw, b.raw); }
RONDEL_INLINE Vec operator/(Vec a, Vec b) { return hn::Div(a.raw, b.raw); }
RONDEL_INLINE Vec operator-(Vec a) { return hn::Neg(a.raw); }
RONDEL_INLINE Mask operator<(Vec a, Vec b) { return {hn::Lt(a.raw, b.raw)}; }
RONDEL_INLINE Mask operator<=(Vec a, Vec b) { return {hn::Le(a.raw, b.raw)}; }

RONDEL_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return hn::MulAdd(a.raw, b.raw, c.raw); }
RONDEL_INLINE Vec magnitude(Vec x) { return hn::Abs(x.raw); }
RONDEL_INLINE Vec with_sign_of(Vec value, Vec sign) { return hn::CopySignToAbs(value.raw, sign.raw); }
RONDEL_INLINE Vec zero_where(Mask mask, Vec value) { return hn::IfThenZeroElse(mask.raw, value.raw); }

RONDEL_INLINE Vec either(Mask mask, Vec a, Vec b) { return hn::IfThenElse(mask.raw, a.raw, b.raw); }
#if HWY_ARCH_X86
// MINPS is exactly the compare and select of math::at_most: it gives its second operand if either is NaN.
RONDEL_INLINE Vec at_most(Vec x, Vec limit) { return hn::Min(limit.raw, x.raw); }
#else
RONDEL_INLINE Vec at_most(Vec x, Vec limit) { return either(limit < x, limit, x); }
#endif

RONDEL_INLINE Vec low_bits_as_exponent(Vec x) {
  return hn::BitCast(Floats{}, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>{}, x.raw)));
}

// sum = mul_add(a, b, sum), in place. On x86, g++ is free to overwrite an operand instead, and then
// spills the sums of a tile that fills the registers exactly, which costs a third of its speed.
RONDEL_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#if HWY_ARCH_X86
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw.raw) : "v"(a.raw.raw), "v"(b.raw.raw));
#else
  sum = mul_add(a, b, sum);
#endif
}

// Reads kLanes rows of four floats; columns[j] receives column j.
RONDEL_INLINE void load_columns(const float* from, int64_t stride, Vec (&columns)[4]) {
  const Floats floats;
  const hn::Repartition<uint64_t, Floats> pairs;
  const auto row0 = load_quads(floats, from, stride);
  const auto row1 = load_quads(floats, from + stride, stride);
  const auto row2 = load_quads(floats, from + 2 * stride, stride);
  const auto row3 = load_quads(floats, from + 3 * stride, stride);
  const auto left01 = hn::BitCast(pairs, hn::InterleaveLower(floats, row0, row1));
  const auto left23 = hn::BitCast(pairs, hn::InterleaveLower(floats, row2, row3));
  const auto right01 = hn::BitCast(pairs, hn::InterleaveUpper(floats, row0, row1));
  const auto right23 = hn::BitCast(pairs, hn::InterleaveUpper(floats, row2, row3));
  columns[0] = hn::BitCast(floats, hn::InterleaveLower(pairs, left01, left23));
  columns[1] = hn::BitCast(floats, hn::InterleaveUpper(pairs, left01, left23));
  columns[2] = hn::BitCast(floats, hn::InterleaveLower(pairs, right01, right23));
  columns[3] = hn::BitCast(floats, hn::InterleaveUpper(pairs, right01, right23));
}

}  // namespace rondel::cpu::RONDEL_ISA
HWY_AFTER_NAMESPACE();
