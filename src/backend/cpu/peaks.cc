// Loops that measure the machine's peak rates: one bound only by arithmetic, and one only by loads.
#include "backend/cpu/graph_kernels.h"
#include "backend/cpu/simd.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Calls body(sum, position) on `Chains` independent sums until `count` floats are done.
template <int Chains, class Body>
RONDEL_INLINE float in_chains(int64_t count, const Body& body) {
  Vec sums[Chains];
  unrolled<Chains>([&](auto c) RONDEL_LAMBDA { sums[c] = Vec(static_cast<float>(c)); });
  for (int64_t i = 0; i < count; i += Chains * kLanes)
    unrolled<Chains>([&](auto c) RONDEL_LAMBDA { body(sums[c], i + c * kLanes); });
  unrolled<Chains - 1>([&](auto c) RONDEL_LAMBDA { sums[0] = sums[0] + sums[c + 1]; });
  float lanes[kLanes];
  sums[0].store(lanes);
  return lanes[0];
}

}  // namespace

float spin(int64_t multiply_adds) {
  const Vec factor(1.0F / static_cast<float>(multiply_adds));
  return in_chains<kRegisters * 3 / 4>(
      multiply_adds, [&](Vec& sum, int64_t) RONDEL_LAMBDA { accumulate(sum, factor, factor); });
}

float read_through(const float* data, int64_t count) {
  return in_chains<8>(count, [&](Vec& sum, int64_t i) RONDEL_LAMBDA { sum = sum + Vec::load(data + i); });
}

}  // namespace rondel::cpu::RONDEL_ISA
