// Adaptive threading: decides whether each run of a brief, repeated job is shared among threads. No result
// depends on the decision.
//
// Waking a worker takes longer than such a job does. So the job is shared only while it comes so often that
// the workers stay awake, as when a file is run frame by frame, and not when it waits for live audio. Even
// then the cores may be busy or far apart, so runs are timed, and go back to one thread while that is faster.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

#include "threading/thread_pool.h"

namespace rondel {

class AdaptiveThreading {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr double kBriefWork = 12 << 20;  // multiply-adds; about 300 microseconds
  static constexpr int kRunsAlone = 8;            // runs on one thread after a pause

  // Like run_on_threads, for a job of `work` multiply-adds, but may keep a brief job on one thread.
  template <class Body>
  void run(int threads, double work, bool borrow_openmp, const Body& body) {
    if (threads == 1 || work >= kBriefWork) return run_on_threads(threads, borrow_openmp, body);
    if (is_taken_.exchange(true, std::memory_order_acquire)) return run_on_threads(1, false, body);
    // The same job may come at another size, and its time on one thread goes with its work.
    if (const double before = std::exchange(work_, work); before > 0 && before != work)
      alone_ = std::chrono::duration_cast<Clock::duration>(alone_ * (work / before));
    const bool shares = begin(Clock::now());
    run_on_threads(shares ? threads : 1, borrow_openmp, body);
    end(Clock::now());
    is_taken_.store(false, std::memory_order_release);
  }

  // Returns whether to share a run that begins now. The first run is shared, which starts the workers.
  bool begin(Clock::time_point now);
  // Records the run's time, and decides whether the next runs stay on one thread.
  void end(Clock::time_point now);

 private:
  std::atomic<bool> is_taken_{false};  // set while a caller is in a timed run
  Clock::time_point latest_{};         // when a run last began or ended
  double work_ = 0;                    // of the latest run
  int64_t runs_alone_ = 0;             // how many more runs stay on one thread
  Clock::duration alone_{};            // the time of a run on one thread; zero until there has been one
  Clock::duration lost_{};             // the time recently lost by sharing; negative for a gain
};

}  // namespace rondel
