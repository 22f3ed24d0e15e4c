// Where ranges go: to NVTX, and into a recording's bounded memory. Opening one never throws.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace rondel {

inline constexpr int kMaxRangeDepth = 64;
inline constexpr size_t kMaxRangeName = 1000;  // bytes; the rest is cut off

// The tools, recordings and profiles that want to hear of steps.
extern std::atomic<int> range_listeners;
inline bool ranges_are_on() { return range_listeners.load(std::memory_order_relaxed) > 0; }

// The name is the two parts, with a space between if there are both.
void push_range(std::string_view name, std::string_view more, int color);
void pop_range();

uint32_t palette_color(int color);

struct RecordedRange {
  int thread;     // from 1, in the order of their first ranges
  int64_t begin;  // nanoseconds from the start
  int64_t end;
  int color;
  std::string_view name;
};

class Recording {
 public:
  // Throws if another is under way.
  static std::shared_ptr<Recording> start(int64_t nbytes);
  // Then calls `visit` for each range, each thread's in the order that they began. Returns how many it
  // dropped.
  int64_t stop(const std::function<void(const RecordedRange&)>& visit);

 private:
  friend struct ThreadRanges;
  explicit Recording(int64_t nbytes);

  int64_t blocks_;
  std::unique_ptr<std::byte[]> bytes_;
  std::unique_ptr<struct RangeBlock[]> block_states_;
  std::atomic<int64_t> taken_{0};
  std::atomic<int64_t> dropped_{0};
  std::atomic<int> threads_{0};
  int64_t start_;
};

// A thread fills a block alone, and publishes each range as it opens.
struct RangeBlock {
  std::atomic<int64_t> used{0};
  int thread = 0;
};

}  // namespace rondel
