// The formulas of linear quantisation, which quantize.cc and integer_gemm.cc share.
#pragma once

#include "ops/common.h"

namespace rondel::ops {

// round(scaled) + zero, saturated to the integer dtype. `scaled` is float32, and `zero` may be absent.
Value quantized(const Value& scaled, const Value& zero, DType dtype);
// x - zero in the dtype `wide`. `zero` may be absent.
Value without_zero(const Value& x, const Value& zero, DType wide);

}  // namespace rondel::ops
