// Products of a few rows by an operand that is not packed, where packing would cost more than they do.
#pragma once

#include "backend/cpu/product.h"

namespace rondel::cpu::RONDEL_ISA {

// The most rows for an operand that is not transposed. For one that is, there may be only one.
inline constexpr int64_t kRowsInPlace = 8;

// Computes as many of the columns as it can do so, and returns the first that it left.
int64_t multiply_in_place(const Product& product, Range columns);

}  // namespace rondel::cpu::RONDEL_ISA
