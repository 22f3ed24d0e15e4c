// Which GEMMs get low-precision weights. That depends only on the weights' sizes, never on the input's.
#pragma once

#include <cstdint>
#include <span>

#include "rondel/execution.h"

namespace rondel {

// A GEMM with more terms in each sum than this is not done in int8.
inline constexpr int64_t kMaxInt8Depth = 8192;

__attribute__((always_inline)) inline bool is_low_precision(Precision precision) {
  return precision >= Precision::fp16;
}

__attribute__((always_inline)) inline int64_t bytes_per_weight(Precision precision) {
  switch (precision) {
    case Precision::int8:
      return 1;
    case Precision::fp16:
    case Precision::bf16:
      return 2;
    default:
      return 4;
  }
}

// The precision to use for a matrix of `weights` values, with `depth` terms in each sum. A matrix that fits
// in L1 gains nothing from low precision, and short int8 sums do not repay the cost of scaling.
__attribute__((always_inline)) inline Precision precision_for(Precision wanted, int64_t depth,
                                                              int64_t weights) {
  if (!is_low_precision(wanted) || weights < (8 << 10)) return Precision::ieee;
  return wanted == Precision::int8 && (depth < 32 || depth > kMaxInt8Depth) ? Precision::ieee : wanted;
}

// Throws if rounding to this precision would make a finite weight infinite. `name` is for the message.
void check_range(Precision precision, std::span<const float> weights, std::string_view name);

// Returns `precision` if the device supports it. Otherwise throws, listing the precisions that it supports.
Precision checked_on(Device device, Precision precision);

}  // namespace rondel
