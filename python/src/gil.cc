#include "gil.h"

#include <thread>

namespace rondel::python {
namespace {

__attribute__((noinline)) void take_gil(PyThreadState* state) {
  SleepAtExit guard;
  PyEval_RestoreThread(state);
  guard.dismiss();
}

}  // namespace

SleepAtExit::~SleepAtExit() {
  while (!is_dismissed_ && Py_IsInitialized() == 0) std::this_thread::sleep_for(std::chrono::hours(1));
}

Unlocked::~Unlocked() { take_gil(state_); }

bool Interruptible::should_stop() {
  unlock();
  // Taking the GIL may mean waiting for another thread, so it is done seldom.
  constexpr std::chrono::milliseconds interval(100);
  const auto now = std::chrono::steady_clock::now();
  if (!checked_) checked_ = now;
  if (now - *checked_ < interval) return false;
  checked_ = now;
  lock();
  const bool has_raised = PyErr_CheckSignals() != 0;
  unlock();
  return has_raised;
}

}  // namespace rondel::python
