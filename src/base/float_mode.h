// Pins this thread's floating-point mode for a scope: round to nearest, subnormals kept, no traps. Audio
// hosts turn flush-to-zero on, which behaves differently on x86 and Arm, and would make results differ too.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__) && !defined(__wasm__)
#include <cfenv>
#endif

namespace rondel {

class IeeeFloatMode {
 public:
  IeeeFloatMode(const IeeeFloatMode&) = delete;
  IeeeFloatMode& operator=(const IeeeFloatMode&) = delete;

#if defined(__x86_64__) || defined(__aarch64__)
  // Writing the register stalls the pipeline, so it is left alone where it is already right.
  IeeeFloatMode() : saved_(read()) {
    if (saved_ != kIeee) write(kIeee);
  }
  ~IeeeFloatMode() {
    if (saved_ != kIeee) write(saved_);
  }

#if defined(__x86_64__)
  static constexpr uint64_t kIeee = 0x1F80;
  static uint64_t read() { return _mm_getcsr() & ~0x3FU; }  // the low bits only report past exceptions
  static void write(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr uint64_t kIeee = 0;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

 private:
  uint64_t saved_;
#elif defined(__wasm__)
  // WebAssembly has no other mode.
  IeeeFloatMode() {}
  ~IeeeFloatMode() {}
#else
  IeeeFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~IeeeFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

}  // namespace rondel
