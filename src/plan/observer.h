// Profiling of a run: opens profiler scopes around one thread's steps, and times them.
#pragma once

#include "plan/step.h"
#include "profiler/scopes.h"

namespace rondel::plan {

// While a StepTimer exists, its `add` is called with the duration of each step that this thread runs.
class StepTimer {
 public:
  StepTimer();
  StepTimer(const StepTimer&) = delete;
  virtual ~StepTimer();

  virtual void add(const Step& step, const int64_t* sizes, double seconds) noexcept = 0;

 private:
  StepTimer* outer_;
};

// Opens profiler scopes around each step: first the user's ranges, or if there are none, one scope for each
// layer in Origin::scope; and then one for the node. Scopes that the next step shares stay open.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  ~Observer() { close_down_to(0); }

  void begin(const Step& step);
  void end(const Step& step, const int64_t* sizes);

 private:
  struct Open {
    const void* identity;  // null for a layer
    const char* name;
    size_t length;
  };

  void close_down_to(int depth);
  void enter(int depth, const void* identity, std::string_view name, std::string_view more, int color);
  int enter(const RangeLabel* label);

  Open open_[kMaxScopeDepth];
  int depth_ = 0;
  int64_t start_ = 0;
};

}  // namespace rondel::plan
