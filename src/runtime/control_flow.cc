// Branches and loops that cannot be a step of a plan, because sizes differ between the branches or the
// iterations, or are known only when the loop ends. Each pass through a nested graph binds its sizes afresh.
#include "runtime/model_data.h"
#include "runtime/runner.h"
#include "threading/cancellation.h"

namespace rondel {
namespace {

constexpr bool kTrue = true;
// Cancellation is polled once in this many iterations. A long iteration also polls by itself.
constexpr int64_t kTripsPerPoll = 64;

bool is_true(const Slot& condition) {
  const TensorView view = condition.view();
  if (view.numel() != 1) fail("the condition has ", view.numel(), " values, expected 1");
  const int64_t code = plan::read_element(view, 0);
  return plan::is_floating(view.dtype) ? plan::real_of(code) != 0 : code != 0;
}

// Makes a stack of no results, each like this one.
void start_stack(Slot& stack, const TensorView& result) {
  stack.reserve(0);
  stack.dtype = result.dtype;
  stack.shape.assign(1, 0);
  stack.shape.insert(stack.shape.end(), result.shape.begin(), result.shape.end());
}

// Adds room for a result to the stack, and returns its address.
std::byte* push(Slot& stack, const TensorView& result, int64_t memory_limit) {
  if (!has_spec(result, stack.dtype, std::span(stack.shape).subspan(1)))
    fail("an output that is stacked changes its shape");
  const int64_t each = result.nbytes();
  const int64_t nbytes = ++stack.shape[0] * each;
  if (nbytes > memory_limit)
    fail("a stacked output of shape ", bracketed(stack.shape), " is past the memory limit of ", memory_limit,
         " bytes");
  stack.reserve(nbytes);
  return stack.data + nbytes - each;
}

}  // namespace

void Runner::run_branch(StageState& state, const graph::Node& node) {
  const graph::Graph& branch = node.graphs[is_true(state.arguments[0]) ? 0 : 1];
  if (!branch.inputs.empty()) fail("its graph takes ", branch.inputs.size(), " inputs, expected 0");
  run_graph(state_of({&branch}), [&state](std::span<const TensorView> results, std::span<void*> addresses) {
    for (size_t k = 0; k < results.size(); ++k) {
      state.returned[k].fit(results[k].dtype, results[k].shape);
      addresses[k] = state.returned[k].data;
    }
  });
}

// The carried values are in `arguments`, after the number of trips.
void Runner::set_loop_inputs(StageState& state, const graph::Graph& body, const graph::ControlFlow& flow) {
  auto input = body.inputs.begin();
  if (flow.is_conditional) saved_[*input++].view = {&state.trip, DType::int64};
  for (size_t k = 0; k < flow.carried + flow.sequences; ++k) {
    TensorView view = state.arguments[1 + k].view();
    if (k == 0 && flow.is_conditional) view = {&kTrue, DType::bool_};
    if (k >= flow.carried) {
      const bool has_data = state.trip < view.shape[0];
      view.shape = view.shape.subspan(1);
      view.data = has_data ? static_cast<const std::byte*>(view.data) + state.trip * view.nbytes() : nullptr;
    }
    saved_[*input++].view = view;
  }
}

// After no iteration, the stacks have the shapes that a first one would give, as far as they are known
// without running it.
void Runner::make_empty_stacks(StageState& state, const graph::Graph& body, const graph::ControlFlow& flow) {
  set_loop_inputs(state, body, flow);
  StageState& first = state_of({&body});
  const SharedPlan plan = find_plan(first, nullptr);
  for (size_t k = flow.carried; k < flow.results; ++k) {
    const graph::ValueIndex::Entry& inferred = model_.values[body.outputs[k]];
    Shape shape = inferred.shape.value_or(Shape());
    std::ranges::replace(shape, -1, 0);
    start_stack(state.returned[k], plan->error || plan->ports.next
                                       ? TensorView{nullptr, inferred.dtype, shape}
                                       : first.results[k]);
  }
}

void Runner::run_loop(StageState& state, const graph::Node& node, const graph::ControlFlow& flow) {
  const graph::Graph& body = node.graphs[0];
  StageState& first = state_of({&body});
  state.spares.resize(body.outputs.size());
  const auto place_results = [&](std::span<const TensorView> results, std::span<void*> addresses) {
    for (size_t k = 0; k < results.size(); ++k) {
      if (k < flow.carried || k >= flow.results) {
        state.spares[k].fit(results[k].dtype, results[k].shape);
        addresses[k] = state.spares[k].data;
      } else {
        if (state.trip == 0) start_stack(state.returned[k], results[k]);
        addresses[k] = push(state.returned[k], results[k], model_.options.memory_limit);
      }
    }
  };
  const Model::Allocate allocate = std::ref(place_results);
  const int64_t trips = plan::read_element(state.arguments[0].view(), 0);
  for (state.trip = 0; state.trip < trips && (!flow.is_conditional || is_true(state.arguments[1]));
       ++state.trip) {
    if (state.trip % kTripsPerPoll == 0) poll_cancellation();
    set_loop_inputs(state, body, flow);
    run_graph(first, allocate);
    for (size_t k = 0; k < flow.carried; ++k) std::swap(state.arguments[1 + k], state.spares[k]);
  }
  if (state.trip == 0 && flow.results > flow.carried) make_empty_stacks(state, body, flow);
  // Copied and not swapped, so that each slot keeps one role, and a stream's next step allocates nothing.
  for (size_t k = 0; k < flow.carried; ++k) {
    Slot& last = state.arguments[1 + k];
    state.returned[k].assign(last.view());
    if (state.trip % 2 == 1) std::swap(last, state.spares[k]);
  }
}

}  // namespace rondel
