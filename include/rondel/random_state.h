// All the state that a random draw has.
#pragma once

#include <cstdint>

namespace rondel {

// A place in the Philox4x32-10 stream of `seed`.
struct RandomState {
  uint64_t seed = 0;
  uint64_t offset = 0;  // 32-bit words drawn so far; a multiple of 4

  friend bool operator==(const RandomState&, const RandomState&) = default;
};

}  // namespace rondel
