// A tile of sums in registers, rows by vectors: the inner loop of GEMMs and convolutions.
#pragma once

#include <algorithm>

#include "backend/cpu/panels.h"

namespace rondel::cpu::RONDEL_ISA {

// Goes before a loop of at most 16 iterations, known when compiling, so that the arrays which the loop
// indexes stay in registers.
#if defined(RONDEL_PORTABLE_LANES) && !defined(__wasm__)
#define RONDEL_UNROLL
#else
#define RONDEL_UNROLL _Pragma("GCC unroll 16")
#endif

// The two kinds of 16-bit weight.
enum class Float16Weight : uint16_t {};
enum class BFloat16Weight : uint16_t {};

RONDEL_INLINE Vec load_weights(const float* from) { return Vec::load(from); }
RONDEL_INLINE Vec load_weights(const Float16Weight* from) { return Vec::load_float16(from); }
RONDEL_INLINE Vec load_weights(const BFloat16Weight* from) { return Vec::load_bfloat16(from); }

// Calls body(row, vector, lanes), with `last` as the lanes of each row's last vector.
template <int Rows, int Vectors, class LastLanes, class Body>
RONDEL_INLINE void for_each_sum(LastLanes last, const Body& body) {
  unrolled<Rows>([&](auto r) RONDEL_LAMBDA {
    unrolled<Vectors - 1>([&](auto v) RONDEL_LAMBDA { body(r, v, AllLanes{}); });
    body(r, std::integral_constant<int, Vectors - 1>{}, last);
  });
}

// Adds term k to every sum of a tile. The shorter side stays in registers while the longer passes through.
//
// There are hundreds of tile shapes, so these are plain loops, which the compiler unrolls once at the end.
// With `unrolled` it would optimise each copy of the body again at every level of inlining.
template <class Weight, int Rows, int Panels, int Vectors>
RONDEL_INLINE void add_term(const float* const (&left)[Rows], const Weight* const (&right)[Panels], int k,
                            Vec (&sums)[Rows][Vectors]) {
  const auto right_at = [&](int v) RONDEL_LAMBDA {
    return load_weights(right[v / kPanelVectors] + k * kPanelWidth + v % kPanelVectors * kLanes);
  };
  Vec held[std::min(Rows, Vectors)];
  if constexpr (Rows == 1) {
    held[0] = Vec(left[0][k]);
    RONDEL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[0][v] = mul_add(held[0], right_at(v), sums[0][v]);
  } else if constexpr (Rows < Vectors) {
    RONDEL_UNROLL
    for (int r = 0; r < Rows; ++r) held[r] = Vec(left[r][k]);
    RONDEL_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec passing = right_at(v);
      RONDEL_UNROLL
      for (int r = 0; r < Rows; ++r) accumulate(sums[r][v], held[r], passing);
    }
  } else {
    RONDEL_UNROLL
    for (int v = 0; v < Vectors; ++v) held[v] = right_at(v);
    RONDEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec passing(left[r][k]);
      RONDEL_UNROLL
      for (int v = 0; v < Vectors; ++v) accumulate(sums[r][v], passing, held[v]);
    }
  }
}

// Advances a pointer and hides its value from g++, which would otherwise keep an offset for every load in the
// loop, and spill them.
template <class T>
RONDEL_INLINE void move_on(const T*& pointer, int64_t count) {
  pointer += count;
  asm("" : "+r"(pointer));
}

// Adds the next `terms` terms to a tile. In the unrolled part, calls before(k) ahead of each term,
// with k below Unroll.
template <int Unroll, class Weight, int Rows, int Panels, int Vectors, class Before>
RONDEL_INLINE void add_terms(const float* (&left)[Rows], const Weight* (&right)[Panels], int64_t terms,
                             Vec (&sums)[Rows][Vectors], const Before& before) {
  const auto advance = [&](int64_t count) RONDEL_LAMBDA {
    RONDEL_UNROLL
    for (int r = 0; r < Rows; ++r) move_on(left[r], count);
    RONDEL_UNROLL
    for (int p = 0; p < Panels; ++p) move_on(right[p], count * kPanelWidth);
  };
#pragma GCC unroll 1
  for (; terms >= Unroll; terms -= Unroll, advance(Unroll)) {
    RONDEL_UNROLL
    for (int k = 0; k < Unroll; ++k) {
      before(k);
      add_term(left, right, k, sums);
    }
  }
#pragma GCC unroll 1
  for (; terms > 0; --terms, advance(1)) add_term(left, right, 0, sums);
}

}  // namespace rondel::cpu::RONDEL_ISA
