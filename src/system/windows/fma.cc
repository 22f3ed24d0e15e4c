// Fused multiply-adds that round once. They replace mingw-w64's fma and fmaf, which round several times.
#ifdef __MINGW32__
#include <bit>
#include <cstdint>

namespace rondel::system {
namespace {

// Wide holds the product exactly. The sum is rounded to odd, after which narrowing it cannot round wrongly
// (Boldo and Melquiond, 2008).
template <class Wide, class Bits, class Narrow>
Narrow emulated_fma(Narrow a, Narrow b, Narrow c) {
  const Wide product = Wide{a} * b;
  const Wide sum = product + c;
  const Wide addend_part = sum - product;
  const Wide error = (product - (sum - addend_part)) + (c - addend_part);
  auto bits = std::bit_cast<Bits>(sum);
  const bool is_inexact = error < 0 || error > 0;
  if (is_inexact && bits % 2 == 0) bits = (error > 0) == (sum > 0) ? bits + 1 : bits - 1;
  return static_cast<Narrow>(std::bit_cast<Wide>(bits));
}

__attribute__((target("fma"))) double hardware_fma(double a, double b, double c) {
  return __builtin_fma(a, b, c);
}

}  // namespace

extern "C" float fmaf(float a, float b, float c) { return emulated_fma<double, uint64_t>(a, b, c); }

// Quadruple precision is done in software, and is slow.
extern "C" double fma(double a, double b, double c) {
  return __builtin_cpu_supports("fma") ? hardware_fma(a, b, c)
                                       : emulated_fma<__float128, __uint128_t>(a, b, c);
}

}  // namespace rondel::system
#endif
