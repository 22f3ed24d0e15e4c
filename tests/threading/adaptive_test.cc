#include "threading/adaptive.h"

#include <gtest/gtest.h>

namespace rondel {
namespace {

using Microseconds = std::chrono::microseconds;

// A job of 50 microseconds on one thread, on a clock of its own.
struct Paced {
  AdaptiveThreading adaptive;
  AdaptiveThreading::Clock::time_point now{std::chrono::hours(1)};

  // How many of a thousand runs are shared.
  int shared_runs(int pause, int time_if_shared) {
    int count = 0;
    for (int run = 0; run < 1000; ++run) {
      const bool shares = adaptive.begin(now += Microseconds(pause));
      adaptive.end(now += Microseconds(shares ? time_if_shared : 50));
      count += shares ? 1 : 0;
    }
    return count;
  }
};

TEST(AdaptiveThreading, SharesOnlyWhileRunsComeWithoutPauses) {
  Paced job;
  EXPECT_EQ(job.shared_runs(10000, 30), 1);
  EXPECT_GE(job.shared_runs(5, 30), 1000 - AdaptiveThreading::kRunsAlone);
  EXPECT_EQ(job.shared_runs(10000, 30), 0);
}

TEST(AdaptiveThreading, StopsSharingWhileThatIsSlower) {
  Paced job;
  EXPECT_LT(job.shared_runs(5, 100), 50);
  EXPECT_GT(job.shared_runs(5, 30), 750);
  EXPECT_LT(job.shared_runs(5, 1000), 10);
}

TEST(AdaptiveThreading, AlwaysSharesALongJob) {
  AdaptiveThreading adaptive;
  std::atomic<int> members = 0;
  for (int run = 0; run < 3; ++run)
    adaptive.run(2, AdaptiveThreading::kBriefWork, false, [&](const WorkerContext&) { ++members; });
  EXPECT_EQ(members, 6);
}

}  // namespace
}  // namespace rondel
