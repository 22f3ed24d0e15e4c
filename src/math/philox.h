// Philox4x32-10 (Salmon et al. 2011): four words from a seed, a block and a subsequence.
#pragma once

#include <cstdint>

#include "math/scalar.h"

namespace rondel::math {

// The rounds work on a type W that is one 64-bit lane or a vector of them. A word is a lane's low half; the
// high half is ignored, which saves masking it after every multiply.
RONDEL_INLINE uint64_t multiply_low_halves(uint64_t a, uint64_t b) {
  return uint64_t{static_cast<uint32_t>(a)} * static_cast<uint32_t>(b);
}
RONDEL_INLINE uint64_t high_half(uint64_t x) { return x >> 32U; }

template <class W>
struct PhiloxLanes {
  W word[4];
};

template <class W>
RONDEL_INLINE PhiloxLanes<W> philox_lanes(uint64_t seed, W block, W subsequence) {
  PhiloxLanes<W> counter{{block, high_half(block), subsequence, high_half(subsequence)}};
  uint64_t key0 = seed;
  uint64_t key1 = high_half(seed);
  unrolled<10>([&](auto /*round*/) RONDEL_LAMBDA {
    const W a = multiply_low_halves(counter.word[0], W(0xD2511F53U));
    const W b = multiply_low_halves(counter.word[2], W(0xCD9E8D57U));
    counter = {
        {high_half(b) ^ (counter.word[1] ^ W(key0)), b, high_half(a) ^ (counter.word[3] ^ W(key1)), a}};
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  });
  return counter;
}

using PhiloxWords = PhiloxLanes<uint32_t>;

RONDEL_INLINE PhiloxWords philox(uint64_t seed, uint64_t block, uint64_t subsequence = 0) {
  const PhiloxLanes<uint64_t> lanes = philox_lanes(seed, block, subsequence);
  PhiloxWords words{};
  for (int i = 0; i < 4; ++i) words.word[i] = static_cast<uint32_t>(lanes.word[i]);
  return words;
}

}  // namespace rondel::math
