// How long work finds out that its caller has cancelled it. rondel/cancellation.h has the caller's side.
#pragma once

#include <cstdint>

namespace rondel {

class CancellationScope;

// The flops, or the bytes moved, between two polls: about a millisecond.
inline constexpr int64_t kWorkPerPoll = int64_t{1} << 24;

// Counts work, and says when it is time to poll.
struct PollTimer {
  int64_t done = 0;

  __attribute__((always_inline)) bool is_due(int64_t work) {
    if ((done += work) < kWorkPerPoll) return false;
    done = 0;
    return true;
  }
};

// Whether the call that this thread works for is cancelled. On the caller's own thread it asks the caller.
bool poll_cancellation() noexcept;
// Throws Cancelled if a poll has found the call cancelled. Work that stopped early must be followed by this.
void throw_if_cancelled();

// The scope of the call that this thread works for, or null.
CancellationScope* current_cancellation() noexcept;
// Makes a worker thread see the cancellation of another thread's scope, or of none.
void follow_cancellation(CancellationScope* scope) noexcept;

}  // namespace rondel
