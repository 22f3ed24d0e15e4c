// Runs of Philox words, with vector lanes across blocks.
#pragma once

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
inline constexpr int64_t kPhiloxBlocks = kLanes / 2;

struct WideLanes {
  hn::Vec<WideTag> raw;

  RONDEL_INLINE WideLanes(hn::Vec<WideTag> value) : raw(value) {}
  RONDEL_INLINE explicit WideLanes(uint64_t value) : raw(hn::Set(WideTag{}, value)) {}

  RONDEL_INLINE hn::Vec<WordTag> halves() const { return hn::BitCast(WordTag{}, raw); }
};

RONDEL_INLINE WideLanes operator^(WideLanes a, WideLanes b) { return hn::Xor(a.raw, b.raw); }
RONDEL_INLINE WideLanes high_half(WideLanes x) { return hn::ShiftRight<32>(x.raw); }
RONDEL_INLINE WideLanes multiply_low_halves(WideLanes a, WideLanes b) {
  return hn::MulEven(a.halves(), b.halves());
}

// Stores the words of kPhiloxBlocks consecutive blocks, in order.
RONDEL_INLINE void store_philox_blocks(uint64_t seed, uint64_t first, uint32_t* words) {
  const WideTag wide;
  const WideLanes blocks = hn::Add(hn::Set(wide, first), hn::Iota(wide, 0));
  const auto lanes = math::philox_lanes(seed, blocks, WideLanes(uint64_t{0}));
  const auto pair = [&](int i) RONDEL_LAMBDA {
    const WideLanes second = hn::ShiftLeft<32>(lanes.word[i + 1].raw);
    return hn::BitCast(wide, hn::OddEven(second.halves(), lanes.word[i].halves()));
  };
  uint64_t pairs[2 * kPhiloxBlocks];
  hn::StoreInterleaved2(pair(0), pair(2), wide, pairs);
  __builtin_memcpy(words, pairs, sizeof(pairs));
}

#endif

// The words of `count` blocks from `first`, and up to the next multiple of kPhiloxBlocks.
inline void store_philox_words(uint64_t seed, uint64_t first, int64_t count, uint32_t* words) {
  for (int64_t block = 0; block < count; block += kPhiloxBlocks) {
    store_philox_blocks(seed, first + static_cast<uint64_t>(block), words + 4 * block);
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
