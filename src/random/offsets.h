// Checks on a random stream's offset and on the sampling options.
#pragma once

#include <cstdint>
#include <limits>

#include "base/fail.h"
#include "rondel/random_state.h"

namespace rondel {

// The state `words` 32-bit words later. Throws if the offset is not a multiple of 4, or would overflow.
inline RandomState advanced(RandomState state, uint64_t words) {
  if (state.offset % 4 != 0) fail("random: offset is ", state.offset, ", expected a multiple of 4");
  if (words > std::numeric_limits<uint64_t>::max() - state.offset) {
    fail("random: offset ", state.offset, " plus ", words, " is past the end of the stream");
  }
  return {state.seed, state.offset + words};
}

inline void check_cuda_blocks(int cuda_blocks) {
  if (cuda_blocks < 0) fail("random: cuda_blocks is ", cuda_blocks, ", expected 1 or more");
}

}  // namespace rondel
