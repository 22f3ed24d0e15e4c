// The product in int8. Sums of integers are exact, so their order is free, and the result is
// addend + sum * (row's scale * column's scale), in one fused multiply-add.
//
// Packed weights are panels of 16 columns, each [depth / 4, 16, 4]; then each column's scale, and -128 times
// its sum.
#pragma once

#include "backend/cpu/product.h"

namespace rondel::cpu::RONDEL_ISA {

void pack_integers(const Operand& operand, Range columns, float* packed);
void multiply_integers(const Product& product, Range columns);

}  // namespace rondel::cpu::RONDEL_ISA
