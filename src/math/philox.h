// Philox4x32-10 (Salmon et al. 2011), and what Rondel draws from its words.
//
// Element i of a draw takes word i mod 4 of block offset / 4 + i / 4, and so depends on nothing but
// (seed, offset, i).
#pragma once

#include <cstdint>

#include "math/scalar.h"

namespace rondel::math {

struct PhiloxWords {
  uint32_t word[4];
};

RONDEL_INLINE PhiloxWords philox(uint64_t seed, uint64_t block, uint64_t subsequence = 0) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const auto high = [](uint64_t value) { return static_cast<uint32_t>(value >> 32U); };
  PhiloxWords counter{{low(block), high(block), low(subsequence), high(subsequence)}};
  uint32_t key0 = low(seed);
  uint32_t key1 = high(seed);
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xD2511F53} * counter.word[0];
    const uint64_t b = uint64_t{0xCD9E8D57} * counter.word[2];
    counter = {{high(b) ^ counter.word[1] ^ key0, low(b), high(a) ^ counter.word[3] ^ key1, low(a)}};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return counter;
}

// In [0, 1), from the word's top 24 bits.
RONDEL_INLINE float unit_uniform(uint32_t word) {
  return static_cast<float>(static_cast<int32_t>(word >> 8U)) * 0x1p-24F;
}

// An element is kept where its uniform is below 1 - p.
template <class T>
struct DropoutRule {
  float keep;
  T scale;

  RONDEL_INLINE explicit DropoutRule(double p)
      : keep(static_cast<float>(1.0 - p)), scale(p < 1.0 ? static_cast<T>(1.0 / (1.0 - p)) : T(0)) {}

  // A factor, so that a dropped NaN stays NaN, as in PyTorch.
  RONDEL_INLINE T factor(uint32_t word) const { return unit_uniform(word) < keep ? scale : T(0); }
};

}  // namespace rondel::math
