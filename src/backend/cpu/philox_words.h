// Generates consecutive Philox blocks, one in each 64-bit lane of a vector.
#pragma once

#include <bit>
#include <cstdint>

#include "backend/cpu/simd.h"
#include "math/philox.h"

namespace rondel::cpu::RONDEL_ISA {

#ifdef RONDEL_PORTABLE_LANES

inline constexpr int64_t kPhiloxBlocks = 1;

RONDEL_INLINE void store_philox_blocks(uint64_t seed, uint64_t first, uint32_t* words) {
  const math::PhiloxWords block = math::philox(seed, first);
  for (int i = 0; i < 4; ++i) words[i] = block.word[i];
}

#else

using WideTag = hn::Repartition<uint64_t, Floats>;
using WordTag = hn::Repartition<uint32_t, Floats>;

// A round waits on its multiplies, so it works on several vectors at once: as many as fit AVX2's registers.
inline constexpr int kPhiloxVectors = 3;
inline constexpr int64_t kPhiloxBlocks = kPhiloxVectors * kLanes / 2;

// kPhiloxVectors vectors of 64-bit lanes, as the type W of math::philox_lanes.
struct WideLanes {
  hn::Vec<WideTag> raw[kPhiloxVectors];

  WideLanes() = default;
  RONDEL_INLINE explicit WideLanes(uint64_t value)
      : WideLanes(each([&](int) RONDEL_LAMBDA { return hn::Set(WideTag{}, value); })) {}

  // Vector v is make(v).
  template <class Make>
  RONDEL_INLINE static WideLanes each(const Make& make) {
    WideLanes result;
    unrolled<kPhiloxVectors>([&](auto v) RONDEL_LAMBDA { result.raw[v] = make(v); });
    return result;
  }

  RONDEL_INLINE hn::Vec<WordTag> halves(int v) const { return hn::BitCast(WordTag{}, raw[v]); }
};

RONDEL_INLINE WideLanes operator^(const WideLanes& a, const WideLanes& b) {
  return WideLanes::each([&](int v) RONDEL_LAMBDA { return hn::Xor(a.raw[v], b.raw[v]); });
}
RONDEL_INLINE WideLanes high_half(const WideLanes& x) {
  return WideLanes::each([&](int v) RONDEL_LAMBDA { return hn::ShiftRight<32>(x.raw[v]); });
}
RONDEL_INLINE WideLanes multiply_low_halves(const WideLanes& a, const WideLanes& b) {
  return WideLanes::each([&](int v) RONDEL_LAMBDA { return hn::MulEven(a.halves(v), b.halves(v)); });
}

// Stores the words of kPhiloxBlocks consecutive blocks, in order.
RONDEL_INLINE void store_philox_blocks(uint64_t seed, uint64_t first, uint32_t* words) {
  const WideTag wide;
  constexpr uint64_t per_vector = kLanes / 2;
  // Interleaving works within 128 bits. Even lanes take the first half of the blocks and odd lanes the
  // second, so that interleaving leaves the blocks in order.
  const auto lane = hn::Iota(wide, 0);
  const auto order = hn::Add(hn::ShiftRight<1>(lane), hn::ShiftLeftSame(hn::And(lane, hn::Set(wide, 1)),
                                                                        std::countr_zero(per_vector / 2)));
  const WideLanes blocks = WideLanes::each(
      [&](int v) RONDEL_LAMBDA { return hn::Add(hn::Set(wide, first + v * per_vector), order); });
  const auto lanes = math::philox_lanes(seed, blocks, WideLanes(uint64_t{0}));
  unrolled<kPhiloxVectors>([&](auto v) RONDEL_LAMBDA {
    const auto pair = [&](int i) RONDEL_LAMBDA {
      const auto second = hn::BitCast(WordTag{}, hn::ShiftLeft<32>(lanes.word[i + 1].raw[v]));
      return hn::BitCast(wide, hn::OddEven(second, lanes.word[i].halves(v)));
    };
    uint32_t* const to = words + 2 * kLanes * v;
    hn::StoreU(hn::BitCast(WordTag{}, hn::InterleaveLower(wide, pair(0), pair(2))), WordTag{}, to);
    hn::StoreU(hn::BitCast(WordTag{}, hn::InterleaveUpper(wide, pair(0), pair(2))), WordTag{}, to + kLanes);
  });
}

#endif

}  // namespace rondel::cpu::RONDEL_ISA
