// Casts between float32 and the floats of 16 and 8 bits, in loops that the compiler vectorises.
#include "math/narrow_floats.h"

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// The CPU has instructions for float16. These return how many values they have done.
#ifdef RONDEL_PORTABLE_LANES
int64_t narrow_natively(const float* /*from*/, int64_t /*count*/, void* /*to*/) { return 0; }
int64_t widen_natively(const void* /*from*/, int64_t /*count*/, float* /*to*/) { return 0; }
#else
using Halves = hn::Rebind<hwy::float16_t, Floats>;

int64_t narrow_natively(const float* from, int64_t count, void* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(Halves{}, Vec::load(from + i).raw), Halves{},
               static_cast<hwy::float16_t*>(to) + i);
  }
  return i;
}

int64_t widen_natively(const void* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Vec(hn::PromoteTo(Floats{}, hn::LoadU(Halves{}, static_cast<const hwy::float16_t*>(from) + i)))
        .store(to + i);
  }
  return i;
}
#endif

}  // namespace

void narrow(DType dtype, const float* from, int64_t count, void* to) {
  const int64_t done = dtype == DType::float16 ? narrow_natively(from, count, to) : 0;
  math::visit_narrow_float(dtype, [=]<class Format>(Format) RONDEL_LAMBDA {
    auto* const codes = static_cast<typename Format::Code*>(to);
    RONDEL_INDEPENDENT_ITERATIONS
    for (int64_t i = done; i < count; ++i) codes[i] = Format::narrow(from[i]);
  });
}

void widen(DType dtype, const void* from, int64_t count, float* to) {
  const int64_t done = dtype == DType::float16 ? widen_natively(from, count, to) : 0;
  math::visit_narrow_float(dtype, [=]<class Format>(Format) RONDEL_LAMBDA {
    const auto* const codes = static_cast<const typename Format::Code*>(from);
    RONDEL_INDEPENDENT_ITERATIONS
    for (int64_t i = done; i < count; ++i) to[i] = Format::widen(codes[i]);
  });
}

}  // namespace rondel::cpu::RONDEL_ISA
