// The one matrix product that every CPU kernel uses.
//
// Each output is summed in an order that depends on the depth alone: the terms are cut into blocks of
// kSumBlock, each block is one ascending chain of fused multiply-adds from zero, and the block sums are
// added to the addend in ascending order. Lanes, tiles and threads go across outputs, never along a sum.
#pragma once

#include <cstdint>

#include "backend/cpu/panels.h"
#include "backend/cpu/prefetcher.h"
#include "base/matrix.h"
#include "base/range.h"

namespace rondel::cpu::RONDEL_ISA {

inline constexpr int64_t kSumBlock = 256;

// out = addend + left * right
struct Product {
  int64_t rows = 0;
  Matrix<const float> left;  // [rows, right.depth]
  const Operand& right;
  Matrix<float> out;  // [rows, right.columns]
  // Absent, `out` itself, or a bias as one row with stride 0.
  Matrix<const float> addend = {};
  // Walks the panels from the last. A caller that alternates starts with what is still in cache.
  bool backwards = false;
  Prefetcher* prefetcher = nullptr;

  // What the block that starts at term k is added to.
  RONDEL_INLINE Matrix<const float> addend_at(int64_t k) const {
    return k == 0 ? addend : Matrix<const float>(out);
  }
};

// Computes the given columns of the product, which start at a panel's edge.
void multiply(const Product& product, Range columns);

}  // namespace rondel::cpu::RONDEL_ISA
