// Waiting between threads: spin first, since a recurrent step lasts microseconds, then sleep.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace rondel {

// How long a waiting thread stays awake before it sleeps.
inline constexpr std::chrono::microseconds kAwakeTime{500};

// A counter that one thread advances and others wait on. It has a cache line to itself.
class alignas(64) Signal {
 public:
  uint32_t count() const { return count_.load(std::memory_order_acquire); }
  void advance();
  // Returns once the count differs from `seen`.
  void wait_past(uint32_t seen);

 private:
  std::atomic<uint32_t> count_{0};
  std::atomic<uint32_t> sleepers_{0};
};

class Barrier {
 public:
  // Returns once `workers` threads have called it. All of them must pass the same number.
  void wait(int workers);

  bool verdict = false;  // what the first worker tells the others, between two waits

 private:
  alignas(64) std::atomic<int> arrived_{0};
  Signal released_;
};

}  // namespace rondel
