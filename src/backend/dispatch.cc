// Picks the instruction set at run time. Compiled for the baseline CPU, unlike the sources in cpu/.
#include <atomic>
#include <cstdlib>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "base/fail.h"
#include "rondel/execution.h"

namespace rondel {
namespace cpu {
namespace portable {
extern const Backend<float> kBackend;
}
namespace avx2 {
extern const Backend<float> kBackend;
}
namespace avx512 {
extern const Backend<float> kBackend;
}
namespace neon {
extern const Backend<float> kBackend;
}
namespace wasm {
extern const Backend<float> kBackend;
}
}  // namespace cpu

namespace {

// The features are those that CMake enables for each set.
std::vector<const Backend<float>*> find_backends() {
  std::vector<const Backend<float>*> found;
#ifdef RONDEL_HAS_PORTABLE
  found.push_back(&cpu::portable::kBackend);
#endif
#if defined(__x86_64__)
  __builtin_cpu_init();
  // clang cannot ask for F16C, which every CPU with AVX2 has.
  [[maybe_unused]] const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                                         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#endif
#ifdef RONDEL_HAS_AVX2
  if (has_avx2) found.push_back(&cpu::avx2::kBackend);
#endif
#ifdef RONDEL_HAS_AVX512
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw"))
    found.push_back(&cpu::avx512::kBackend);
#endif
#ifdef RONDEL_HAS_NEON
  found.push_back(&cpu::neon::kBackend);
#endif
#ifdef __wasm__
  found.push_back(&cpu::wasm::kBackend);
#endif
  return found;
}

const Backend<float>* pick_backend() {
  const char* const setting = std::getenv("RONDEL_ISA");
  const std::string_view wanted = setting == nullptr ? "" : setting;
  const Backend<float>* picked = nullptr;
  std::string names;
  for (const Backend<float>* backend : cpu_backends()) {
    if (wanted.empty() || wanted == backend->name) picked = backend;
    names.append(names.empty() ? "" : ", ").append(backend->name);
  }
  if (names.empty()) fail("this build of Rondel has no kernels for this CPU; add the portable ones to it");
  if (picked == nullptr) fail("RONDEL_ISA is \"", wanted, "\", expected one that this CPU can run: ", names);
  return picked;
}

std::atomic<const Backend<float>*> backend_in_use{nullptr};

}  // namespace

std::span<const Backend<float>* const> cpu_backends() {
  static const std::vector<const Backend<float>*> backends = find_backends();
  return backends;
}

const Backend<float>& cpu_backend() {
  if (backend_in_use.load() == nullptr) backend_in_use.store(pick_backend());
  return *backend_in_use.load();
}

void use_cpu_backend(const Backend<float>& backend) { backend_in_use.store(&backend); }

std::string_view isa() { return cpu_backend().name; }

bool has_same_bits() { return cpu_backend().fuses(); }

std::vector<std::string_view> available_isas() {
  std::vector<std::string_view> names;
  for (const Backend<float>* backend : cpu_backends()) names.push_back(backend->name);
  return names;
}

}  // namespace rondel
