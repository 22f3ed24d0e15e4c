#include "system/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace rondel::system {
namespace {

DotInstructions find_dot_instructions() noexcept {
#if defined(__x86_64__)
  // Older compilers cannot ask for AVX-VNNI by name.
  unsigned words[4] = {};
  __get_cpuid_count(7, 0, words, words + 1, words + 2, words + 3);
  const bool has_leaf = words[0] >= 1 && __get_cpuid_count(7, 1, words, words + 1, words + 2, words + 3) != 0;
  __builtin_cpu_init();
  return {has_leaf && (words[0] & 1U << 4U) != 0,
          __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl"), false};
#elif defined(__aarch64__)
  return {false, false, has_arm_dot_product()};
#else
  return {};
#endif
}

}  // namespace

DotInstructions dot_instructions = find_dot_instructions();

}  // namespace rondel::system
