// The whole state of a random number generator: a seed and an offset.
#pragma once

#include <cstdint>

namespace rondel {

// A position in the Philox4x32-10 stream of `seed`.
struct RandomState {
  uint64_t seed = 0;
  uint64_t offset = 0;  // the 32-bit words used so far; a multiple of 4

  friend bool operator==(const RandomState&, const RandomState&) = default;
};

}  // namespace rondel
