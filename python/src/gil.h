// Releasing the GIL for native work, and letting Ctrl-C stop that work.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <optional>

#include "rondel/cancellation.h"

namespace rondel::python {

// Once Python has begun to exit, it ends any other thread that asks for the GIL by unwinding its stack, which
// aborts the process at the first C++ frame that may not throw. This guard stops that unwinding, and the
// thread sleeps until the process is gone. Put it around whatever may take the GIL.
class SleepAtExit {
 public:
  SleepAtExit() = default;
  SleepAtExit(const SleepAtExit&) = delete;
  ~SleepAtExit();

  // Says that the guarded code has returned.
  void dismiss() { is_dismissed_ = true; }

 private:
  bool is_dismissed_ = false;
};

// Calls Python, with or without the GIL, under a SleepAtExit.
template <class Call>
auto calling_python(const Call& call) {
  SleepAtExit guard;
  auto result = call();
  guard.dismiss();
  return result;
}

// Releases the GIL for a scope.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* state_;
};

// A scope in which long native work releases the GIL, and runs Python's signal handlers now and then. If a
// handler raises, as Ctrl-C's does, the work throws Cancelled, and that exception is what Python sees.
class Interruptible {
 public:
  // Keeps the GIL until `unlock` is called, or the work turns out to be long.
  struct KeepingGil {};

  Interruptible() { unlock(); }
  explicit Interruptible(KeepingGil /*tag*/) {}

  void lock() { unlocked_.reset(); }
  void unlock() {
    if (!unlocked_) unlocked_.emplace();
  }

 private:
  bool should_stop();

  std::optional<Unlocked> unlocked_;
  std::optional<std::chrono::steady_clock::time_point> checked_;
  CancellationScope scope_{[this] { return should_stop(); }};
};

using WithoutGil = nanobind::call_guard<Unlocked>;
using Interruptibly = nanobind::call_guard<Interruptible>;

}  // namespace rondel::python
