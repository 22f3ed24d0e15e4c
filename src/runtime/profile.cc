#include "rondel/profile.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "base/team.h"
#include "plan/observer.h"

namespace rondel {
namespace {

class Profiler : public plan::StepTimer {
 public:
  void add(const plan::Step& step, double seconds) noexcept override {
    try {
      const plan::Origin* const origin = step.origin;
      const std::string layer = origin == nullptr ? "" : origin->scope.empty() ? origin->name : origin->scope;
      ProfileRow& row = rows[{layer, std::string(origin == nullptr ? "Copy" : origin->op)}];
      // A node may have several steps.
      row.calls += origin != last_origin_ || step.sequence <= last_sequence_ ? 1 : 0;
      last_origin_ = origin;
      last_sequence_ = step.sequence;
      row.seconds += seconds;
      row.flops += step.cost.flops;
      row.nbytes += step.cost.nbytes;
      row.working_set = std::max(row.working_set,
                                 static_cast<int64_t>(step.cost.reread_bytes > 0 ? step.cost.reread_bytes
                                                                                 : step.cost.program_bytes));
      row.threads = std::max(row.threads, step.threads);
    } catch (const std::bad_alloc&) {
      is_short = true;
    }
  }

  std::map<std::pair<std::string, std::string>, ProfileRow> rows;
  bool is_short = false;

 private:
  const plan::Origin* last_origin_ = nullptr;
  size_t last_sequence_ = SIZE_MAX;
};

// The least time that the threads take over body(crew), in a few tries.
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

std::vector<ProfileRow> profile(const std::function<void()>& work) {
  Profiler profiler;
  work();
  if (profiler.is_short) throw std::bad_alloc();
  std::vector<ProfileRow> rows;
  for (auto& [key, row] : profiler.rows) {
    std::tie(row.layer, row.op) = key;
    rows.push_back(std::move(row));
  }
  std::ranges::stable_sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

double peak_flops(const RunOptions& options) {
  const GraphKernels& kernels = *cpu_backend().graph;
  constexpr int64_t multiply_adds = int64_t{1} << 27;
  return 2 * multiply_adds /
         best_seconds(options, [&](const Crew& crew) { kernels.spin(crew.share(multiply_adds).size()); });
}

double peak_bytes_per_second(int64_t working_set, const RunOptions& options) {
  const GraphKernels& kernels = *cpu_backend().graph;
  const Tensor block = Tensor::empty({round_up(std::clamp<int64_t>(working_set, 1, 1 << 28), 1 << 12) / 4});
  std::ranges::fill(block.values(), 1.0F);
  const int64_t passes = ceil_div(1 << 27, block.nbytes());
  const float* const data = block.data();
  return static_cast<double>(passes * block.nbytes()) / best_seconds(options, [&](const Crew& crew) {
           const Range mine = crew.share(block.numel(), 1 << 10);
           for (int64_t pass = 0; pass < passes; ++pass) kernels.read_through(data + mine.begin, mine.size());
         });
}

}  // namespace rondel
