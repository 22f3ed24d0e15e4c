#include "runtime/plan.h"

#include <algorithm>

#include "base/float_mode.h"
#include "runtime/model_data.h"
#include "threading/cancellation.h"
#include "threading/fork_safe_lock.h"

namespace rondel {

SharedPlan make_plan(const ModelData& model, const graph::Stage& stage, const PlanSettings& settings,
                     const graph::Lowerer::Examples& examples) {
  poll_cancellation();
  throw_if_cancelled();
  const IeeeFloatMode mode;
  auto made = std::make_shared<Plan>();
  made->stage = stage;
  made->settings = settings;
  plan::Builder builder({model.options.memory_limit, settings.threads, model.packed.get()});
  graph::Lowerer lowerer(model.network, model.values, builder, settings.precision, examples);
  try {
    plan::Routine routine = builder.finish(lowerer.lower_stage(stage, model.outputs));
    made->program = std::move(routine.program);
    for (const auto& [dtype, shape] : routine.results)
      made->results.push_back({dtype, {shape.begin(), shape.end()}});
    made->constants = std::move(builder.constants);
  } catch (const Error&) {
    made->error = std::current_exception();
  }
  made->ports = std::move(lowerer.ports);
  made->sizes = builder.sizes.program();
  made->nbytes = int64_t{sizeof(Plan)} + builder.held_bytes + made->sizes.nbytes();
  return made;
}

std::shared_ptr<const PlanCache::List> PlanCache::plans() const {
  const ForkSafeLock lock;
  return plans_;
}

void PlanCache::add(const SharedPlan& plan, int64_t budget) {
  for (;;) {
    const std::shared_ptr<const List> before = plans();
    auto after = std::make_shared<List>(*before);
    after->push_back(plan);
    int64_t held = 0;
    int64_t largest = 0;
    auto kept = after->end();
    for (; kept != after->begin(); --kept) {
      held += kept[-1]->nbytes;
      largest = std::max(largest, kept[-1]->nbytes);
      if (held - largest > budget) break;
    }
    std::for_each(after->begin(), kept, [](const SharedPlan& old) { old->is_evicted = true; });
    after->erase(after->begin(), kept);
    // `before` still holds the old list, so no plan is freed under the lock.
    const ForkSafeLock lock;
    if (plans_ == before) return void(plans_ = std::move(after));
  }
}

}  // namespace rondel
