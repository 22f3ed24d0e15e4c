// The one GEMM that every CPU kernel uses.
//
// Each output is summed in an order that depends on the depth alone: the terms are cut into blocks of
// kSumBlock, each block is one ascending chain of fused multiply-adds from zero, and the block sums are
// added to the addend in ascending order. Lanes, tiles and threads go across outputs, never along a sum.
#pragma once

#include <cstdint>

#include "backend/cpu/panels.h"
#include "backend/cpu/prefetcher.h"
#include "base/interval.h"
#include "base/matrix.h"

namespace rondel::cpu::RONDEL_ISA {

inline constexpr int64_t kSumBlock = 256;

// out = addend + left * right
struct Gemm {
  int64_t rows = 0;
  Matrix<const float> left;  // [rows, right.depth]
  const Operand& right;
  Matrix<float> out;  // [rows, right.columns]
  // Added to the result. It may be absent, `out` itself, or a bias given as one row with stride 0.
  Matrix<const float> addend = {};
  // Walks the panels from last to first. A caller that alternates this starts with panels still in cache.
  bool backwards = false;
  Prefetcher* prefetcher = nullptr;

  // The addend for the block that starts at term k: after the first block, the partial result in `out`.
  RONDEL_INLINE Matrix<const float> addend_at(int64_t k) const {
    return k == 0 ? addend : Matrix<const float>(out);
  }
};

// Computes the given columns of `gemm.out`. `columns.begin` is a multiple of kPanelWidth.
void multiply(const Gemm& gemm, Interval columns);

}  // namespace rondel::cpu::RONDEL_ISA
