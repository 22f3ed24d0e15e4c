#include "threading/adaptive.h"

#include <algorithm>
#include <utility>

#include "threading/barrier.h"

namespace rondel {
namespace {

// The time that sharing may lose before runs go back to one thread: more than waking the workers once.
constexpr AdaptiveThreading::Clock::duration kBearableLoss = std::chrono::microseconds(300);
constexpr int64_t kPatience = 30;  // after losing time by sharing, run alone for this many times as long
constexpr int64_t kMostRunsAlone = 1 << 14;

}  // namespace

bool AdaptiveThreading::begin(Clock::time_point now) {
  const Clock::time_point ended = std::exchange(latest_, now);
  if (ended != Clock::time_point() && now - ended > kAwakeTime)
    runs_alone_ = std::max<int64_t>(runs_alone_, kRunsAlone);
  return runs_alone_ == 0;
}

void AdaptiveThreading::end(Clock::time_point now) {
  const Clock::duration took = std::max(now - std::exchange(latest_, now), Clock::duration(1));
  const bool is_timed = alone_ != Clock::duration();
  if (runs_alone_ > 0) {
    --runs_alone_;
    alone_ = is_timed ? std::min(took, alone_ + alone_ / 8) : took;  // one slow run says little
  } else if (!is_timed) {
    runs_alone_ = kRunsAlone;
  } else {
    lost_ = std::max(lost_ + took - alone_, -10 * kBearableLoss);
    if (lost_ > kBearableLoss)
      runs_alone_ = std::min(kPatience * std::exchange(lost_, {}) / alone_, kMostRunsAlone);
  }
}

}  // namespace rondel
