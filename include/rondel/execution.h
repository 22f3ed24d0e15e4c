// How work runs. Neither the threads nor the instruction set change a bit of any result.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "rondel/device.h"

namespace rondel {

inline constexpr int kMaxThreads = 1024;

enum class Precision : uint8_t {
  ieee,  // float32 throughout
  tf32,  // on a GPU only: the factors of matrix products keep 10 bits of their significands
};

struct RunOptions {
  // The most threads to use; small jobs use fewer. 0 means default_threads().
  int threads = 0;
  // Runs on the OpenMP threads of the process, if it has loaded an OpenMP runtime. Set this inside a
  // program that uses OpenMP, whose idle workers would otherwise spin on the cores that Rondel needs.
  bool borrow_openmp = false;
  // For tensors on a GPU: a call returns once its work is queued here.
  CudaStream stream = nullptr;
  // ieee if left out.
  std::optional<Precision> precision = {};
};

// The CPUs that the process may use, by its affinity mask and its cgroup's quota.
int default_threads();

// The instruction set in use: "portable", "avx2", "avx512" or "neon". The first call picks it, from the
// environment variable RONDEL_ISA or else from the CPU.
std::string_view isa();

// The instruction sets that this build and this CPU can run.
std::vector<std::string_view> available_isas();

// The release, such as "0.1.0".
std::string_view version();

}  // namespace rondel
