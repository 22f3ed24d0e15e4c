// `Vec`, the vector of floats that the CPU kernels are written in, and loops over it.
//
// The kernel sources are compiled once per instruction set, with RONDEL_ISA naming the namespace. Nothing
// that they define may lie outside that namespace, or the linker could pick, say, the AVX-512 copy for a
// CPU without AVX-512.
#pragma once

#include <cstdint>
#include <utility>

#include "base/vectorize.h"

#ifdef RONDEL_PORTABLE_LANES
#include "backend/cpu/simd_portable.h"
#else
#include "backend/cpu/simd_highway.h"
#endif

namespace rondel::cpu::RONDEL_ISA {

inline constexpr int64_t kLineFloats = 16;  // floats in a cache line

using math::unrolled;

// Loads and stores whole vectors. A loop body takes this or FirstLanes as its `lanes`.
struct AllLanes {
  RONDEL_INLINE Vec load(const float* from) const { return Vec::load(from); }
  RONDEL_INLINE void store(Vec value, float* to) const { value.store(to); }
};

// Touches no memory past the first `count` floats; the other lanes read as zero.
struct FirstLanes {
  int64_t count;  // below kLanes

  RONDEL_INLINE Vec load(const float* from) const { return Vec::load_first(from, count); }
  RONDEL_INLINE void store(Vec value, float* to) const { value.store_first(to, count); }
};

// Calls body(index, lanes) for each vector of a run of `size` floats.
template <class Body>
RONDEL_INLINE void for_each_vector(int64_t size, const Body& body) {
  int64_t index = 0;
  for (; index + kLanes <= size; index += kLanes) body(index, AllLanes{});
  if (index < size) body(index, FirstLanes{size - index});
}

RONDEL_INLINE void copy(const float* from, int64_t size, float* to) {
  for_each_vector(size,
                  [&](int64_t i, auto lanes) RONDEL_LAMBDA { lanes.store(lanes.load(from + i), to + i); });
}

}  // namespace rondel::cpu::RONDEL_ISA
