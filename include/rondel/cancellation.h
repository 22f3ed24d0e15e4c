// Stopping a call that takes too long, such as a run of a model with an endless Loop.
#pragma once

#include <atomic>
#include <functional>
#include <stdexcept>

#include "rondel/export.h"

namespace rondel {

// Thrown by a call that was cancelled. Models and trainers stay usable, and a stream or a trainer keeps the
// state of its last whole step.
class RONDEL_API Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the call was cancelled") {}
};

// While a scope exists, its thread's calls of models, streams and trainers can be cancelled. They call
// `should_stop` on that thread, about once in each millisecond of work; a shorter call may never do so. Once
// it has returned true, that call and all later ones in the scope throw Cancelled.
//
//   std::atomic<bool> stop = false;  // which another thread sets
//   const rondel::CancellationScope scope([&] { return stop.load(); });
//   model.run(inputs);
//
// A scope hides any outer one, so one with an empty function makes calls uncancellable.
class RONDEL_API CancellationScope {
 public:
  // `should_stop` must not throw.
  explicit CancellationScope(std::function<bool()> should_stop);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

 private:
  friend class Cancellation;

  std::function<bool()> should_stop_;
  std::atomic<bool> is_cancelled_{false};
  CancellationScope* outer_;
};

}  // namespace rondel
