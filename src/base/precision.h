// Which products have narrow weights. It depends on their sizes alone, never on the input's.
#pragma once

#include <cstdint>

#include "rondel/execution.h"

namespace rondel {

inline constexpr int64_t kMaxInt8Depth = 8192;

__attribute__((always_inline)) inline bool is_narrow(Precision precision) {
  return precision >= Precision::fp16;
}

// For `weights` values that are summed `depth` at a time. What fits in L1 gains nothing, and short integer
// sums do not repay their scales.
__attribute__((always_inline)) inline Precision precision_for(Precision wanted, int64_t depth,
                                                              int64_t weights) {
  if (!is_narrow(wanted) || weights < (8 << 10)) return Precision::ieee;
  return wanted == Precision::int8 && (depth < 32 || depth > kMaxInt8Depth) ? Precision::ieee : wanted;
}

// Throws, and lists those that it has, if the device lacks it.
Precision checked_on(Device device, Precision precision);

}  // namespace rondel
