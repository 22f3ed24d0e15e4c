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
}  // namespace cpu

namespace {

// The features are those that CMake enables for each set.
std::vector<const Backend<float>*> find_backends() {
  std::vector<const Backend<float>*> found{&cpu::portable::kBackend};
#if defined(__x86_64__)
  __builtin_cpu_init();
  // clang cannot ask for F16C, which every CPU with AVX2 has.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
      __builtin_cpu_supports("bmi2")) {
    found.push_back(&cpu::avx2::kBackend);
#ifdef RONDEL_HAS_AVX512
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw")) {
      found.push_back(&cpu::avx512::kBackend);
    }
#endif
  }
#elif defined(__aarch64__)
  found.push_back(&cpu::neon::kBackend);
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

std::vector<std::string_view> available_isas() {
  std::vector<std::string_view> names;
  for (const Backend<float>* backend : cpu_backends()) names.push_back(backend->name);
  return names;
}

}  // namespace rondel
