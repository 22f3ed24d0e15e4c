// GEMMs of a few rows by an unpacked operand, where packing would cost more than the GEMM itself.
#pragma once

#include "backend/cpu/gemm.h"

namespace rondel::cpu::RONDEL_ISA {

inline constexpr int64_t kMaxUnpackedRows = 8;

// Adds the sums of the block that starts at term k to the GEMM's output.
template <class Lanes>
RONDEL_INLINE void add_block(const Gemm& gemm, int64_t row, int64_t k, int64_t column, Vec sums,
                             Lanes lanes) {
  const Matrix<const float> addend = gemm.addend_at(k);
  lanes.store(addend ? lanes.load(addend.row(row) + column) + sums : sums, gemm.out.row(row) + column);
}

// Computes the leading columns that can be done without packing, and returns the first that
// it did not compute.
int64_t multiply_unpacked_rows(const Gemm& gemm, Interval columns);

}  // namespace rondel::cpu::RONDEL_ISA
