// The GEMM in int8. Sums of integers are exact, so their order does not matter. The result is addend + sum *
// (row's scale * column's scale), in one fused multiply-add.
//
// Packed weights are panels of 16 columns, each [depth / 4, 16, 4]. After them come each column's scale, and
// then -128 times each column's sum, which corrects for Coding::plus_128.
#pragma once

#include "backend/cpu/gemm.h"

namespace rondel::cpu::RONDEL_ISA {

// The int8 cases of `pack` and `multiply`.
void pack_int8(const Operand& operand, Interval columns, float* packed);
void multiply_int8(const Gemm& gemm, Interval columns);

}  // namespace rondel::cpu::RONDEL_ISA
