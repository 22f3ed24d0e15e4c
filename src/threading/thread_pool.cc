#include "threading/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <exception>
#include <thread>
#include <vector>

#include "base/fail.h"
#include "base/float_mode.h"
#include "system/process.h"
#include "threading/barrier.h"
#include "threading/cancellation.h"

namespace rondel {
namespace {

using WorkerBarriers = std::array<Barrier, 3>;

void run_as_worker(Job job, const WorkerContext& workers) {
  const IeeeFloatMode mode;
  job.run(job.context, workers);
}

// Never destroyed: its workers may be asleep in it while the process exits.
class ThreadPool {
 public:
  // Returns false, without running the job, if another caller is using the pool.
  bool try_run(Job job, int threads) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    job_ = job;
    cancellation_ = current_cancellation();
    size_ = std::min(threads, grow_to(threads));
    admit_callers_cpus();
    for (int rank = 1; rank < size_; ++rank) starts_[rank - 1].advance();
    take_part(0);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void take_part(int rank) {
    const WorkerContext workers{rank, size_, barriers_.data()};
    run_as_worker(job_, workers);
    workers.sync();
  }

  // A worker starts with the affinity mask of the caller that started it, which may be pinned to one CPU. So
  // the workers are also given the CPUs of later callers. That takes system calls, and is done only now and
  // then.
  void admit_callers_cpus() {
    constexpr std::chrono::milliseconds interval(2);
    const auto now = std::chrono::steady_clock::now();
    if (now - cpus_checked_ < interval) return;
    cpus_checked_ = now;
    system::add_own_cpus(threads_);
  }

  // Returns the size reached, which is smaller where the system refuses more threads.
  int grow_to(int threads) {
    try {
      for (; workers_ + 1 < threads; ++workers_) {
        starts_.resize(workers_ + 1);
        threads_.emplace_back([this, &start = starts_.back(), rank = workers_ + 1] {
          for (uint32_t jobs = 0;; ++jobs) {
            start.wait_past(jobs);
            follow_cancellation(cancellation_);
            take_part(rank);
          }
        });
        cpus_checked_ = {};
      }
    } catch (const std::exception&) {
      // The job runs on the threads that there are.
    }
    return workers_ + 1;
  }

  WorkerBarriers barriers_;
  std::deque<Signal> starts_;  // one for each worker; a deque keeps their addresses
  std::atomic<bool> busy_{false};
  std::vector<std::thread> threads_;
  std::chrono::steady_clock::time_point cpus_checked_;
  Job job_{};
  CancellationScope* cancellation_ = nullptr;  // the caller's
  int size_ = 1;
  int workers_ = 0;
};

std::atomic<ThreadPool*> current_pool{nullptr};
std::atomic<bool> forked{false};

// A forked child has none of its parent's threads: neither the pool's nor those of OpenMP, which would
// wait for them for ever. The handler is registered at load, since OpenMP may have started before
// Rondel's first job.
[[maybe_unused]] const bool kWatchesForks = [] {
  system::after_fork_in_child([] {
    current_pool.store(nullptr);
    forked.store(true);
  });
  return true;
}();

ThreadPool& process_pool() {
  ThreadPool* existing = current_pool.load();
  if (existing != nullptr) return *existing;
  auto* fresh = new ThreadPool;
  if (current_pool.compare_exchange_strong(existing, fresh)) return *fresh;
  delete fresh;
  return *existing;
}

// The entry points of GNU's OpenMP runtime, which the LLVM and Intel runtimes also export.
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
    WorkerBarriers barriers;
    Job job;
  } region{{}, job};
  const auto body = [](void* context) {
    auto* shared = static_cast<Region*>(context);
    run_as_worker(shared->job, {openmp.rank(), openmp.size(), shared->barriers.data()});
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
  if (threads > 1 && ((borrow_openmp && try_openmp(job, threads)) || process_pool().try_run(job, threads)))
    return;
  run_as_worker(job, WorkerContext{});
}

}  // namespace rondel
