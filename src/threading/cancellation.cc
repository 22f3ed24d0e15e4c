#include "threading/cancellation.h"

#include <utility>

#include "rondel/cancellation.h"

namespace rondel {
namespace {

// The first use of a thread-local variable may allocate, which a stream's step must not. So they are left
// alone until the process has made a scope.
std::atomic<bool> has_had_scope{false};
thread_local CancellationScope* current_scope = nullptr;
thread_local bool is_following = false;

}  // namespace

class Cancellation {
 public:
  static bool is_set(const CancellationScope& scope) { return scope.is_cancelled_.load(); }

  static bool poll(CancellationScope& scope) {
    if (!is_following && !is_set(scope) && scope.should_stop_ && scope.should_stop_())
      scope.is_cancelled_.store(true);
    return is_set(scope);
  }
};

CancellationScope::CancellationScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(current_scope, this)) {
  if (!has_had_scope.load(std::memory_order_relaxed)) has_had_scope.store(true);
}

CancellationScope::~CancellationScope() { current_scope = outer_; }

CancellationScope* current_cancellation() noexcept {
  return has_had_scope.load(std::memory_order_relaxed) ? current_scope : nullptr;
}

void follow_cancellation(CancellationScope* scope) noexcept {
  current_scope = scope;
  is_following = true;
}

bool poll_cancellation() noexcept {
  CancellationScope* const scope = current_cancellation();
  return scope != nullptr && Cancellation::poll(*scope);
}

void throw_if_cancelled() {
  const CancellationScope* const scope = current_cancellation();
  if (scope != nullptr && Cancellation::is_set(*scope)) throw Cancelled();
}

}  // namespace rondel
