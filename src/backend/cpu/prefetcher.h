// Prefetches memory a few cache lines at a time from inside a GEMM.
//
// A GEMM is bound by arithmetic, and the cell pass after it by access to the tape, which is far larger than
// the caches. Prefetching the tape during the GEMM overlaps the two.
#pragma once

#include <cstdint>

#include "backend/cpu/simd.h"
#include "base/interval.h"
#include "base/matrix.h"

namespace rondel::cpu::RONDEL_ISA {

class Prefetcher {
 public:
  // Queues these rows for prefetching. Skips a matrix with gaps between its rows: another
  // thread owns the gaps.
  RONDEL_INLINE void add(Matrix<const float> matrix, Interval rows, int64_t width) {
    if (!matrix || rows.empty() || width == 0 || matrix.stride != width) return;
    regions_[count_++] = {matrix.row(rows.begin), matrix.row(rows.end)};
    floats_ += rows.size() * width;
  }

  // Sets the amount per call so that about this many calls of `fetch_some` fetch everything.
  RONDEL_INLINE void spread_over(int64_t calls) {
    floats_per_call_ = round_up(floats_ / calls + 1, kLineFloats);
  }

  RONDEL_INLINE void fetch_some() {
    for (int64_t left = floats_per_call_; left > 0 && count_ > 0;) {
      Region& region = regions_[count_ - 1];
      const int64_t rest = region.end - region.next;
      const int64_t size = rest < left ? rest : left;
      for (int64_t i = 0; i < size; i += kLineFloats) __builtin_prefetch(region.next + i, 0, 2);
      region.next += size;
      left -= size;
      if (size == rest) --count_;
    }
  }

 private:
  struct Region {
    const float* next;
    const float* end;
  };

  Region regions_[5];
  int count_ = 0;
  int64_t floats_ = 0;
  int64_t floats_per_call_ = 0;
};

}  // namespace rondel::cpu::RONDEL_ISA
