// Casts between float32 and the floats of 16 and 8 bits, in loops that the compiler vectorises.
#include "math/low_precision_floats.h"

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Casts by the CPU's own float16 instructions. Each returns how many values it has converted.
#ifdef RONDEL_PORTABLE_LANES
int64_t to_float16_natively(const float* /*from*/, int64_t /*count*/, void* /*to*/) { return 0; }
int64_t widen_natively(const void* /*from*/, int64_t /*count*/, float* /*to*/) { return 0; }
#else
using Halves = hn::Rebind<hwy::float16_t, Floats>;

int64_t to_float16_natively(const float* from, int64_t count, void* to) {
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(Halves{}, Vec::load(from + i).raw), Halves{},
               static_cast<hwy::float16_t*>(to) + i);
  }
  return i;
}

int64_t widen_natively(const void* from, int64_t count, float* to) {
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= count; i += kLanes) {
    Vec::load_float16(static_cast<const uint16_t*>(from) + i).store(to + i);
  }
  return i;
}
#endif

}  // namespace

void from_float32(DType dtype, const float* from, int64_t count, void* to) {
  const int64_t done = dtype == DType::float16 ? to_float16_natively(from, count, to) : 0;
  math::visit_small_float(dtype, [=]<class Format>(Format) RONDEL_LAMBDA {
    auto* const codes = static_cast<typename Format::Code*>(to);
    RONDEL_INDEPENDENT_ITERATIONS
    for (int64_t i = done; i < count; ++i) codes[i] = Format::from_float32(from[i]);
  });
}

void to_float32(DType dtype, const void* from, int64_t count, float* to) {
  // A float8_e5m2 is the upper byte of a float16, so it can use the float16 instructions.
  if (kNativeVectors && dtype == DType::float8_e5m2) {
    constexpr int64_t stretch = 512;
    uint16_t halves[stretch];
    for (int64_t first = 0; first < count; first += stretch) {
      const int64_t size = Interval{first, first + stretch}.below(count).size();
      for (int64_t i = 0; i < size; ++i) halves[i] = static_cast<const uint8_t*>(from)[first + i] << 8U;
      to_float32(DType::float16, halves, size, to + first);
    }
    return;
  }
  const int64_t done = dtype == DType::float16 ? widen_natively(from, count, to) : 0;
  math::visit_small_float(dtype, [=]<class Format>(Format) RONDEL_LAMBDA {
    const auto* const codes = static_cast<const typename Format::Code*>(from);
    RONDEL_INDEPENDENT_ITERATIONS
    for (int64_t i = done; i < count; ++i) to[i] = Format::to_float32(codes[i]);
  });
}

}  // namespace rondel::cpu::RONDEL_ISA
