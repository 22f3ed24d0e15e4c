// Where work runs: threads and instruction set. Neither changes a bit of any result.
#pragma once

#include <string_view>
#include <vector>

namespace rondel {

inline constexpr int kMaxThreads = 1024;

struct RunOptions {
  // The most threads to use; small jobs use fewer. 0 means default_threads().
  int threads = 0;
  // Runs on the OpenMP threads of the process, if it has loaded an OpenMP runtime. Set this inside a
  // program that uses OpenMP, whose idle workers would otherwise spin on the cores that Rondel needs.
  bool borrow_openmp = false;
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
