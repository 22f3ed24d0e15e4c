// Named profiler scopes, which go to NVTX and into a recording's bounded memory. Opening a
// scope never throws.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace rondel {

inline constexpr int kMaxScopeDepth = 64;
inline constexpr size_t kMaxScopeName = 1000;  // bytes; the rest is cut off

// How many NVTX tools, recordings and profiles are listening. While there are none, callers
// skip their scopes.
extern std::atomic<int> profiler_listeners;
inline bool profiler_is_on() { return profiler_listeners.load(std::memory_order_relaxed) > 0; }

// Opens a scope on this thread, which `pop_scope` closes. Its name is `name`, then a space and `more`
// unless that is empty.
void push_scope(std::string_view name, std::string_view more, int color);
void pop_scope();

// The ARGB value of a colour index, which wraps around the palette. A negative index gives 0.
uint32_t palette_color(int color);

struct RecordedScope {
  int thread;     // numbered from 1, in the order of the threads' first scopes
  int64_t begin;  // nanoseconds from the start of the recording
  int64_t end;
  int color;
  std::string_view name;
};

// Collects the scopes of all threads in a buffer of fixed size, and drops those that do not fit.
class Recording {
 public:
  // Starts recording into a buffer of `nbytes`. Throws if another recording is under way.
  static std::shared_ptr<Recording> start(int64_t nbytes);
  // Stops recording, and calls `visit` for each scope, each thread's in the order that they began. Returns
  // how many scopes were dropped.
  int64_t stop(const std::function<void(const RecordedScope&)>& visit);

 private:
  friend struct ThreadScopes;
  explicit Recording(int64_t nbytes);

  int64_t blocks_;
  std::unique_ptr<std::byte[]> bytes_;
  std::unique_ptr<struct ScopeBlock[]> block_states_;
  std::atomic<int64_t> taken_{0};
  std::atomic<int64_t> dropped_{0};
  std::atomic<int> threads_{0};
  int64_t start_;
};

// The state of one block of a recording's buffer. One thread fills the block, and publishes each scope
// through `used` as it opens.
struct ScopeBlock {
  std::atomic<int64_t> used{0};
  int thread = 0;
};

}  // namespace rondel
