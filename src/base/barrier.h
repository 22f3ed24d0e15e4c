// Waiting between threads: spin first, since a recurrent step lasts microseconds, then sleep.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace rondel {

// How long a thread waits before it sleeps.
inline constexpr std::chrono::microseconds kAwakeTime{500};

// A counter that one thread advances and others wait on. It has a cache line to itself.
class alignas(64) Signal {
 public:
  uint32_t count() const { return count_.load(std::memory_order_acquire); }
  void advance();
  void wait_past(uint32_t seen);

 private:
  std::atomic<uint32_t> count_{0};
  std::atomic<uint32_t> sleepers_{0};
};

class Barrier {
 public:
  // Every member passes the same `members`.
  void wait(int members);

 private:
  alignas(64) std::atomic<int> arrived_{0};
  Signal released_;
};

}  // namespace rondel
