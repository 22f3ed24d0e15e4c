#include "base/team.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <exception>
#include <thread>

#include "base/barrier.h"
#include "base/fail.h"
#include "base/float_mode.h"
#include "base/system.h"

namespace rondel {
namespace {

using CrewBarriers = std::array<Barrier, 3>;

void run_as_member(Job job, const Crew& crew) {
  const IeeeFloatMode mode;
  job.run(job.context, crew);
}

// Never destroyed: its workers may be asleep in it while the process exits.
class Team {
 public:
  // False if another caller has the team.
  bool try_run(Job job, int threads) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    job_ = job;
    size_ = std::min(threads, grow_to(threads));
    for (int rank = 1; rank < size_; ++rank) starts_[rank - 1].advance();
    take_part(0);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void take_part(int rank) {
    const Crew crew{rank, size_, barriers_.data()};
    run_as_member(job_, crew);
    crew.sync();
  }

  // Returns the size reached, which is smaller where the system refuses more threads.
  int grow_to(int threads) {
    try {
      for (; workers_ + 1 < threads; ++workers_) {
        starts_.resize(workers_ + 1);
        std::thread([this, &start = starts_.back(), rank = workers_ + 1] {
          for (uint32_t jobs = 0;; ++jobs) {
            start.wait_past(jobs);
            take_part(rank);
          }
        }).detach();
      }
    } catch (const std::exception&) {
      // The job runs on the threads that there are.
    }
    return workers_ + 1;
  }

  CrewBarriers barriers_;
  std::deque<Signal> starts_;  // one for each worker; a deque keeps their addresses
  std::atomic<bool> busy_{false};
  Job job_{};
  int size_ = 1;
  int workers_ = 0;
};

std::atomic<Team*> current_team{nullptr};
std::atomic<bool> forked{false};

// A child has none of its parent's threads: neither the team's nor OpenMP's, which would wait for them
// for ever. Registered at load, since OpenMP may have started before Rondel's first job.
[[maybe_unused]] const bool kWatchesForks = [] {
  system::after_fork_in_child([] {
    current_team.store(nullptr);
    forked.store(true);
  });
  return true;
}();

Team& team() {
  Team* existing = current_team.load();
  if (existing != nullptr) return *existing;
  auto* fresh = new Team;
  if (current_team.compare_exchange_strong(existing, fresh)) return *fresh;
  delete fresh;
  return *existing;
}

// GNU's entry points, which the LLVM and Intel runtimes also export.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* context, unsigned threads, unsigned flags) = nullptr;
  int (*rank)() = nullptr;
  int (*size)() = nullptr;

  OpenMp() {
    find(parallel, "GOMP_parallel");
    find(rank, "omp_get_thread_num");
    find(size, "omp_get_num_threads");
  }

  template <class Function>
  static void find(Function& function, const char* name) {
    function = reinterpret_cast<Function>(system::find_loaded_function(name));
  }
};

bool try_openmp(Job job, int threads) {
  static const OpenMp openmp;
  if (openmp.parallel == nullptr || openmp.rank == nullptr || openmp.size == nullptr || forked.load())
    return false;
  struct Region {
    CrewBarriers barriers;
    Job job;
  } region{{}, job};
  const auto body = [](void* context) {
    auto* shared = static_cast<Region*>(context);
    run_as_member(shared->job, {openmp.rank(), openmp.size(), shared->barriers.data()});
  };
  openmp.parallel(body, &region, static_cast<unsigned>(threads), 0);
  return true;
}

}  // namespace

int default_threads() {
  static const std::optional<int> quota = system::cpu_quota();
  return std::min({system::allowed_cpus(), quota.value_or(kMaxThreads), kMaxThreads});
}

int requested_threads(const RunOptions& options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail("threads is ", options.threads, ", expected 0 (the default) to ", kMaxThreads);
  }
  return options.threads == 0 ? default_threads() : options.threads;
}

void run_job(Job job, int threads, bool borrow_openmp) {
  if (threads > 1 && ((borrow_openmp && try_openmp(job, threads)) || team().try_run(job, threads))) return;
  run_as_member(job, Crew{});
}

}  // namespace rondel
