// Cuts working buffers out of one block. With no block it only counts, so the code that lays buffers out
// is also the code that says how large the block must be.
#pragma once

#include <cstdint>

#include "base/interval.h"
#include "base/matrix.h"

namespace rondel {

template <class T>
struct Arena {
  static constexpr int64_t kLine = 64 / sizeof(T);

  T* block = nullptr;
  int64_t used = 0;  // elements

  // Takes `count` elements, which start on a cache line if the block does.
  T* take(int64_t count) {
    T* const start = block == nullptr ? nullptr : block + used;
    used += round_up(count, kLine);
    return start;
  }

  Matrix<T> take_dense(int64_t rows, int64_t columns) { return {take(rows * columns), columns}; }

  // Takes a matrix whose stride is an odd number of cache lines, so that each row starts on a line and the
  // rows spread over the sets of the cache.
  Matrix<T> take_padded(int64_t rows, int64_t columns) {
    const int64_t stride = (ceil_div(columns, kLine) | 1) * kLine;
    return {take(rows * stride), stride};
  }
};

}  // namespace rondel
