// Whether a brief job that is repeated should be shared this time. No result depends on the answer.
//
// Waking a worker takes longer than such a job does. So it is shared only while it comes so often that the
// workers stay awake, as when a file is run frame by frame, and not when live audio sets the pace. Even then
// the cores may be busy or far apart, so it is timed, and goes back to one thread while that is faster.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/team.h"

namespace rondel {

class Pace {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr double kBriefWork = 12 << 20;  // multiply-adds; about 300 microseconds
  static constexpr int kRunsAlone = 8;            // after a pause

  // As run_on_threads, for a job of this many multiply-adds.
  template <class Body>
  void run(int threads, double work, bool borrow_openmp, const Body& body) {
    if (threads == 1 || work >= kBriefWork) return run_on_threads(threads, borrow_openmp, body);
    if (is_taken_.exchange(true, std::memory_order_acquire)) return run_on_threads(1, false, body);
    const bool shares = begin(Clock::now());
    run_on_threads(shares ? threads : 1, borrow_openmp, body);
    end(Clock::now());
    is_taken_.store(false, std::memory_order_release);
  }

  // Whether to share a run that begins now. The first is shared, which starts the workers.
  bool begin(Clock::time_point now);
  void end(Clock::time_point now);

 private:
  std::atomic<bool> is_taken_{false};
  Clock::time_point latest_{};  // the last beginning or end
  int64_t runs_alone_ = 0;      // that are yet to come
  Clock::duration alone_{};     // the time of a run on one thread; zero until there has been one
  Clock::duration lost_{};      // by sharing, lately
};

}  // namespace rondel
