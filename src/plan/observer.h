// Tells ranges and profiles of one thread's steps in a run.
#pragma once

#include "base/ranges.h"
#include "plan/step.h"

namespace rondel::plan {

// While it lives, it is told how long each step of this thread's runs takes.
class StepTimer {
 public:
  StepTimer();
  StepTimer(const StepTimer&) = delete;
  virtual ~StepTimer();

  virtual void add(const Step& step, double seconds) noexcept = 0;

 private:
  StepTimer* outer_;
};

// Around a step come the ranges that a user has put there, or else one for each layer of its scope, and then
// one for its node. Those that the next step shares stay open.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  ~Observer() { close_down_to(0); }

  void begin(const Step& step);
  void end(const Step& step);

 private:
  struct Open {
    const void* identity;  // null for a layer
    const char* name;
    size_t length;
  };

  void close_down_to(int depth);
  void enter(int depth, const void* identity, std::string_view name, std::string_view more, int color);
  int enter(const RangeLabel* label);

  Open open_[kMaxRangeDepth];
  int depth_ = 0;
  int64_t start_ = 0;
};

}  // namespace rondel::plan
