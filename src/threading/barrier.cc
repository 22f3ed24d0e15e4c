#include "threading/barrier.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "system/waiting.h"
#include "threading/cancellation.h"
#include "threading/worker_context.h"

namespace rondel {
namespace {

// About 10 microseconds of spinning. Yielding after that lets a partner that shares this core run, and
// costs little if none does; waking from sleep takes far longer than either.
constexpr int kSpins = 512;
constexpr int kFewestSpins = 8;

// This thread's spin limit. It is halved whenever spinning was in vain, as it always is for a
// partner on this core.
thread_local int spins = kSpins;

void spin_once() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

// Both sides use sequentially consistent operations: either `advance` sees the sleeper, or the sleeper
// sees the new count.
void Signal::advance() {
  count_.fetch_add(1);
  if (sleepers_.load() != 0) system::wake_all(count_);
}

void Signal::wait_past(uint32_t seen) {
  const int limit = std::exchange(spins, kSpins);
  for (int spin = 0; spin < limit; ++spin) {
    if (count() != seen) return;
    spin_once();
  }
  spins = std::max(limit / 2, kFewestSpins);
  const auto deadline = std::chrono::steady_clock::now() + kAwakeTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (count() != seen) return;
    std::this_thread::yield();
  }
  sleepers_.fetch_add(1);
  system::sleep_while_equal(count_, seen);
  sleepers_.fetch_sub(1);
}

void Barrier::wait(int workers) {
  const uint32_t round = released_.count();
  if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 < workers) return released_.wait_past(round);
  arrived_.store(0, std::memory_order_relaxed);
  released_.advance();
}

void WorkerContext::wait_for_all() const { barriers->wait(size); }

bool WorkerContext::agree_to_stop() const {
  if (!is_cancellable || size == 1) return is_cancellable && poll_cancellation();
  if (rank == 0) barriers->verdict = poll_cancellation();
  sync();
  const bool stops = barriers->verdict;
  sync();
  return stops;
}

WorkerContext WorkerContext::half() const {
  const int first = (size + 1) / 2;
  if (side() == 0) return {rank, first, barriers + 1, is_cancellable};
  return {rank - first, size - first, barriers + 2, is_cancellable};
}

}  // namespace rondel
