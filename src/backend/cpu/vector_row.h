// The Row of math/row.h for a CPU, which walks a row a vector at a time.
#pragma once

#include "backend/cpu/simd.h"

namespace rondel::cpu::RONDEL_ISA {

struct VectorRow {
  using Value = Vec;

  template <class Body>
  RONDEL_INLINE static void for_each(int64_t size, const Body& body) {
    for_each_vector(size, body);
  }

  // Term i goes to partial sum i mod 16 whatever the vector's width, and the 16 are then folded in halves.
  template <class Term>
  RONDEL_INLINE static float sum(int64_t size, const Term& term) {
    constexpr int width = 16;
    constexpr int vectors = width / kLanes;
    Vec sums[vectors];
    unrolled<vectors>([&](auto v) RONDEL_LAMBDA { sums[v] = Vec(0.0F); });
    int64_t done = 0;
    for (; done + width <= size; done += width) {
      unrolled<vectors>([&](auto v)
                            RONDEL_LAMBDA { sums[v] = sums[v] + term(done + v * kLanes, AllLanes{}); });
    }
    float partial[width];
    unrolled<vectors>([&](auto v) RONDEL_LAMBDA { sums[v].store(partial + v * kLanes); });
    for_each_vector(size - done, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
      lanes.store(lanes.load(partial + i) + term(done + i, lanes), partial + i);
    });
    unrolled<4>([&](auto level) RONDEL_LAMBDA {
      constexpr int half = width / 2 >> level;
      for (int i = 0; i < half; ++i) partial[i] += partial[i + half];
    });
    return partial[0];
  }
};

}  // namespace rondel::cpu::RONDEL_ISA
