#include "plan/observer.h"

#include <chrono>

namespace rondel::plan {
namespace {

thread_local StepTimer* timer = nullptr;

int64_t ticks() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

StepTimer::StepTimer() : outer_(std::exchange(timer, this)) { ++profiler_listeners; }

StepTimer::~StepTimer() {
  timer = outer_;
  --profiler_listeners;
}

void Observer::close_down_to(int depth) {
  for (; depth_ > depth; --depth_) pop_scope();
}

void Observer::enter(int depth, const void* identity, std::string_view name, std::string_view more,
                     int color) {
  if (depth >= kMaxScopeDepth) return;
  Open& open = open_[depth];
  if (depth < depth_ && open.identity == identity && std::string_view(open.name, open.length) == name) return;
  close_down_to(depth);
  open = {identity, name.data(), name.size()};
  ++depth_;
  push_scope(name, more, color);
}

int Observer::enter(const RangeLabel* label) {
  if (label == nullptr) return 0;
  const int depth = enter(label->outer.get());
  enter(depth, label, label->name, {}, label->color);
  return depth + 1;
}

void Observer::begin(const Step& step) {
  if (const Origin* const origin = step.origin) {
    int depth = enter(origin->range.get());
    for (std::string_view rest = depth > 0 ? "" : std::string_view(origin->scope); !rest.empty(); ++depth) {
      const std::string_view layer = rest.substr(0, rest.find('/'));
      enter(depth, nullptr, layer, {}, -1);
      rest.remove_prefix(std::min(layer.size() + 1, rest.size()));
    }
    enter(depth, origin, origin->op, origin->name, -1);
  } else {
    close_down_to(0);
  }
  if (timer != nullptr) start_ = ticks();
}

void Observer::end(const Step& step, const int64_t* sizes) {
  if (timer != nullptr) timer->add(step, sizes, 1e-9 * static_cast<double>(ticks() - start_));
}

}  // namespace rondel::plan
