#include "runtime/runner.h"

#include "runtime/model_data.h"
#include "tensor/recycling.h"
#include "threading/cancellation.h"

namespace rondel {
namespace {

// What a model's plans may hold, beside the largest: room for several of the whole graph.
int64_t plan_budget(const ModelData& model) { return (int64_t{16} << 20) + model.values.nodes() * (8 << 10); }

}  // namespace

Runner::Runner(const ModelData& model, const PlanSettings& settings, bool keeps_memory)
    : model_(model), settings_(settings), keeps_memory_(keeps_memory), entry_{{&model.network.graph}} {}

Runner::StageState& Runner::state_of(const graph::Stage& stage) {
  const auto found = later_.find(stage);
  return (found != later_.end() ? found : later_.emplace(stage, StageState{stage}).first)->second;
}

const TensorView* Runner::find(const StageState& state, graph::Source source) const {
  if (source.is_result) return &state.returned_views[source.index];
  if (const int64_t input = model_.values[source.index].input; input >= 0) return &inputs_[input];
  return saved_.empty() || !saved_[source.index].view ? nullptr : &*saved_[source.index].view;
}

std::span<const TensorView> Runner::inputs_for(StageState& state, const Plan& plan) const {
  if (&state == &entry_) return inputs_;
  state.inputs.clear();
  for (const graph::Source source : plan.ports.inputs) state.inputs.push_back(*find(state, source));
  return state.inputs;
}

bool Runner::try_bind(StageState& state, const Plan& plan) const {
  if (state.sizes.size() < plan.sizes.table_size()) state.sizes.resize(plan.sizes.table_size());
  if (!plan.sizes.bind(inputs_for(state, plan), state.sizes.data())) return false;
  state.result_sizes.clear();
  for (const Plan::Result& result : plan.results) {
    for (const plan::BoundSize size : result.shape) state.result_sizes.push_back(size.in(state.sizes.data()));
  }
  state.results.clear();
  std::span<const int64_t> rest = state.result_sizes;
  for (const auto& [dtype, shape] : plan.results) {
    state.results.push_back({nullptr, dtype, rest.first(shape.size())});
    rest = rest.subspan(shape.size());
  }
  state.addresses.resize(plan.results.size());
  return true;
}

SharedPlan Runner::find_plan(StageState& state, std::vector<SharedPlan>* refusals) {
  state.is_bound = false;
  std::vector<SharedPlan>& own = state.plans;
  const auto binds = [&](const SharedPlan& plan) { return try_bind(state, *plan); };
  if (const auto found = std::ranges::find_if(own, binds); found != own.end()) {
    std::rotate(own.begin(), found, found + 1);
    state.is_bound = true;
    return own.front();
  }
  if (refusals != nullptr) {
    if (const auto found = std::ranges::find_if(*refusals, binds); found != refusals->end()) return *found;
  }

  const auto shared = model_.plans.plans();
  const auto found = std::ranges::find_if(*shared, [&](const SharedPlan& plan) {
    return plan->stage == state.stage && plan->settings == settings_ && binds(plan);
  });
  SharedPlan plan = found == shared->end() ? nullptr : *found;
  if (plan == nullptr) {
    // The guards of a plan imply these checks.
    for (size_t i = 0; &state == &entry_ && i < inputs_.size(); ++i)
      check_input(model_.network.inputs[i], inputs_[i].dtype, inputs_[i].shape);
    plan =
        make_plan(model_, state.stage, settings_, [&](graph::Source source) { return find(state, source); });
    if (plan->error && refusals != nullptr) refusals->push_back(plan);
    if (plan->error) return plan;
    model_.plans.add(plan, plan_budget(model_));
    if (!binds(plan)) fail("an input changed during the run");
  }
  if (!keeps_plans_) std::erase_if(own, [](const SharedPlan& each) { return each->is_evicted.load(); });
  own.insert(own.begin(), plan);
  state.is_bound = true;
  return plan;
}

const Plan& Runner::bind(StageState& state) {
  if (state.is_bound) {
    const Plan& last = *state.plans.front();
    if (last.sizes.is_bound(inputs_for(state, last), state.sizes.data())) return last;
  }
  const SharedPlan plan = find_plan(state, nullptr);
  if (plan->error) std::rethrow_exception(plan->error);
  return *state.plans.front();
}

void Runner::take_arena(int64_t nbytes) {
  if (arena_.data != nullptr && nbytes <= arena_.bytes.nbytes()) return;
  if (keeps_memory_) {
    arena_.reserve(nbytes);
  } else {
    arena_.data = nullptr;
    arena_.bytes = {};
    arena_.bytes = scratch_storage(nbytes);
  }
  arena_.data = arena_.bytes.data();
}

// Gives the results of a stage that is not its graph's last their memory.
void Runner::save_results(StageState& state, const Plan& plan, StageState& next) {
  poll_cancellation();
  saved_.resize(model_.network.values);
  const std::vector<graph::ValueId>& ids = plan.ports.saved;
  next.arguments.resize(state.results.size() - ids.size());
  for (size_t k = 0; k < state.results.size(); ++k) {
    Slot& slot = k < ids.size() ? saved_[ids[k]].slot : next.arguments[k - ids.size()];
    slot.fit(state.results[k].dtype, state.results[k].shape);
    state.addresses[k] = slot.data;
    if (k < ids.size()) saved_[ids[k]].view = slot.view();
  }
}

void Runner::run_graph(StageState& first, const Model::Allocate& allocate) {
  for (StageState* state = &first;;) {
    const Plan& plan = bind(*state);
    StageState* const next = plan.ports.next ? &state_of(*plan.ports.next) : nullptr;
    next == nullptr ? allocate(state->results, state->addresses) : save_results(*state, plan, *next);
    take_arena(plan.program.arena_bytes.in(state->sizes.data()));
    size_t port = 0;
    for (const TensorView& input : state == &entry_ ? inputs_ : state->inputs)
      plan::Program::set_port(arena_.data, port++, input.data);
    for (const void* const result : state->addresses) plan::Program::set_port(arena_.data, port++, result);
    plan.program.run(arena_.data, state->sizes.data(), plan.settings.borrows_openmp);
    if (next == nullptr) return;

    // A loop's values are kept for its next iteration, and a stream's for its next step.
    for (const graph::Source source : plan.ports.inputs) {
      if (keeps_memory_ || &first != &entry_ || source.is_result) continue;
      if (model_.values[source.index].last_read < static_cast<int64_t>(next->stage.first))
        saved_[source.index] = {};
    }
    state = next;
    if (!state->stage.resumes) continue;
    const graph::Node& node = state->stage.graph->nodes[state->stage.first];
    const graph::ControlFlow& flow = plan.ports.flow;
    state->returned.resize(flow.results);
    graph::blaming(node, [&] { flow.is_branch ? run_branch(*state, node) : run_loop(*state, node, flow); });
    state->returned_views.clear();
    for (const Slot& slot : state->returned) state->returned_views.push_back(slot.view());
  }
}

void Runner::run(std::span<const TensorView> inputs, const Model::Allocate& allocate) {
  inputs_ = inputs;
  run_graph(entry_, allocate);
}

SharedPlan Runner::prepare(std::span<const TensorView> inputs, std::vector<SharedPlan>* refusals) {
  inputs_ = inputs;
  SharedPlan plan = find_plan(entry_, refusals);
  if (!plan->error) take_arena(plan->program.arena_bytes.in(entry_.sizes.data()));
  return plan;
}

void Runner::release() noexcept {
  arena_.data = nullptr;
  arena_.bytes = {};
  saved_.clear();
  for (auto& [stage, state] : later_) {
    state.arguments.clear();
    state.returned.clear();
    state.spares.clear();
  }
}

}  // namespace rondel
