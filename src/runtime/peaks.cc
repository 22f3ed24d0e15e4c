// Measures this machine's peak arithmetic rate and memory bandwidth.
#include <algorithm>
#include <chrono>

#include "backend/backend.h"
#include "backend/graph_kernels.h"
#include "rondel/internal/peaks.h"
#include "rondel/profile.h"
#include "threading/thread_pool.h"

namespace rondel {
namespace {

// The least time, over a few tries, that the threads take to run body(workers).
template <class Body>
double best_seconds(const RunOptions& options, const Body& body) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> best(1e9);
  for (int round = 0; round < 7; ++round) {
    const Clock::time_point start = Clock::now();
    run_on_threads(requested_threads(options), options.borrow_openmp, body);
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return best.count();
}

}  // namespace

double peak_flops(const RunOptions& options) {
  const GraphKernels& kernels = *cpu_backend().graph;
  constexpr int64_t multiply_adds = int64_t{1} << 27;
  return 2 * multiply_adds / best_seconds(options, [&](const WorkerContext& workers) {
           kernels.spin(workers.share(multiply_adds).size());
         });
}

double peak_bytes_per_second(int64_t working_set, const RunOptions& options) {
  const GraphKernels& kernels = *cpu_backend().graph;
  const Tensor block = Tensor::empty({round_up(std::clamp<int64_t>(working_set, 1, 1 << 28), 1 << 12) / 4});
  std::ranges::fill(block.values(), 1.0F);
  const int64_t passes = ceil_div(1 << 27, block.nbytes());
  const float* const data = block.data();
  return static_cast<double>(passes * block.nbytes()) /
         best_seconds(options, [&](const WorkerContext& workers) {
           const Interval mine = workers.share(block.numel(), 1 << 10);
           for (int64_t pass = 0; pass < passes; ++pass) kernels.read_through(data + mine.begin, mine.size());
         });
}

}  // namespace rondel
