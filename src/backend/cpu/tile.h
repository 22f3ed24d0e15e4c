// A tile of sums in registers, rows by vectors: the inner loop of products and convolutions.
#pragma once

#include <algorithm>

#include "backend/cpu/panels.h"

namespace rondel::cpu::RONDEL_ISA {

// The two kinds of 16-bit weight.
enum class Half : uint16_t {};
enum class Brain : uint16_t {};

RONDEL_INLINE Vec load_weights(const float* from) { return Vec::load(from); }
RONDEL_INLINE Vec load_weights(const Half* from) { return Vec::load_float16(from); }
RONDEL_INLINE Vec load_weights(const Brain* from) { return Vec::load_bfloat16(from); }

// Calls body(row, vector, lanes), with `last` as the lanes of each row's last vector.
template <int Rows, int Vectors, class LastLanes, class Body>
RONDEL_INLINE void for_each_sum(LastLanes last, const Body& body) {
  unrolled<Rows>([&](auto r) RONDEL_LAMBDA {
    unrolled<Vectors - 1>([&](auto v) RONDEL_LAMBDA { body(r, v, AllLanes{}); });
    body(r, std::integral_constant<int, Vectors - 1>{}, last);
  });
}

// Adds term k to every sum of a tile. The shorter side stays in registers while the longer passes through.
template <class Weight, int Rows, int Panels, int Vectors>
RONDEL_INLINE void add_term(const float* const (&left)[Rows], const Weight* const (&right)[Panels], int k,
                            Vec (&sums)[Rows][Vectors]) {
  const auto left_at = [&](int r) RONDEL_LAMBDA { return Vec(left[r][k]); };
  const auto right_at = [&](int v) RONDEL_LAMBDA {
    return load_weights(right[v / kPanelVectors] + k * kPanelWidth + v % kPanelVectors * kLanes);
  };
  Vec held[std::min(Rows, Vectors)];
  if constexpr (Rows == 1) {
    held[0] = left_at(0);
    unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { sums[0][v] = mul_add(held[0], right_at(v), sums[0][v]); });
  } else if constexpr (Rows < Vectors) {
    unrolled<Rows>([&](auto r) RONDEL_LAMBDA { held[r] = left_at(r); });
    unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
      const Vec passing = right_at(v);
      unrolled<Rows>([&](auto r) RONDEL_LAMBDA { accumulate(sums[r][v], held[r], passing); });
    });
  } else {
    unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { held[v] = right_at(v); });
    unrolled<Rows>([&](auto r) RONDEL_LAMBDA {
      const Vec passing = left_at(r);
      unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { accumulate(sums[r][v], passing, held[v]); });
    });
  }
}

// Hides the pointer's value from g++, which would keep an offset for every load in the loop and spill them.
template <class T>
RONDEL_INLINE void move_on(const T*& pointer, int64_t count) {
  pointer += count;
  asm("" : "+r"(pointer));
}

// Adds the next `terms` terms. Calls before(k) ahead of each in the unrolled part, with k below Unroll.
template <int Unroll, class Weight, int Rows, int Panels, int Vectors, class Before>
RONDEL_INLINE void add_terms(const float* (&left)[Rows], const Weight* (&right)[Panels], int64_t terms,
                             Vec (&sums)[Rows][Vectors], const Before& before) {
  const auto advance = [&](int64_t count) RONDEL_LAMBDA {
    unrolled<Rows>([&](auto r) RONDEL_LAMBDA { move_on(left[r], count); });
    unrolled<Panels>([&](auto p) RONDEL_LAMBDA { move_on(right[p], count * kPanelWidth); });
  };
#pragma GCC unroll 1
  for (; terms >= Unroll; terms -= Unroll, advance(Unroll)) {
    unrolled<Unroll>([&](auto k) RONDEL_LAMBDA {
      before(k);
      add_term(left, right, k, sums);
    });
  }
#pragma GCC unroll 1
  for (; terms > 0; --terms, advance(1)) add_term(left, right, 0, sums);
}

}  // namespace rondel::cpu::RONDEL_ISA
