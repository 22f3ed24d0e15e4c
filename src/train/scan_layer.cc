// layers::scan, the recurrent layer for a cell of the user's own.
#include "rondel/internal/arguments.h"
#include "train/tracer.h"

namespace rondel::layers {
namespace {

Term swapped_axes(const Term& x) {
  Shape order{1, 0};
  while (std::ssize(order) < x.rank()) order.push_back(std::ssize(order));
  return apply_op("Transpose", {x}, {{"perm", order}});
}

// Chooses for each row of the batch.
Term by_row(const Term& condition, const Term& a, const Term& b) {
  return apply_op("Where", {with_rank(condition, std::max(a.rank(), b.rank())), a, b});
}

struct ScanLayer {
  std::vector<int64_t> sizes;
  ScanStep step;
  bool reverse;

  Terms first_state(Context& context, const Term& x) const {
    const GraphBuilder& graph = context.graph();
    Terms state;
    for (const int64_t size : sizes) {
      const Term carried = context.state("state" + std::to_string(state.size()), {"batch", size});
      if (carried.defined() && reverse)
        fail("scan: a reversed layer needs its sequence whole, and cannot carry state");
      const Term shape =
          apply_op("Concat", {apply_op("Shape", {x}, {{"end", 1}}), graph.integers({size})}, {{"axis", 0}});
      state.push_back(carried.defined() ? carried : apply_op("Expand", {graph.number(0), shape}));
    }
    return state;
  }

  // `frames` has x, and then whether each row is live and whether it is reset, if the batch says so.
  Terms masked_step(Context& context, const Terms& state, const Terms& frames) const {
    const Term zero = context.graph().number(0);
    const Term live = context.lengths().defined() ? frames[1] : Term();
    Term resets = context.resets().defined() ? frames.back() : Term();
    if (resets.defined() && live.defined()) resets = apply_op("And", {resets, live});
    Terms before = state;
    for (Term& each : before) each = resets.defined() ? by_row(resets, zero, each) : each;
    Terms results = step(context, before, frames[0]);
    if (results.size() != sizes.size() + 1)
      fail("scan: the step returns ", results.size(), " terms, expected ", sizes.size(),
           " states and the output");
    for (size_t k = 0; live.defined() && k < results.size(); ++k)
      results[k] = by_row(live, results[k], k < state.size() ? state[k] : zero);
    return results;
  }

  Term operator()(Context& context, const Term& x) const {
    if (x.rank() < 2)
      fail("scan: its input is ", type_of({"", x.dtype(), x.shape()}), ", expected [batch, steps, ...]");
    const GraphBuilder& graph = context.graph();
    Terms sequences{swapped_axes(context.without_padding(x))};
    if (context.lengths().defined()) sequences.push_back(swapped_axes(within_lengths(context.lengths(), x)));
    if (context.resets().defined()) {
      if (reverse) fail("scan: a reversed layer does not take resets");
      sequences.push_back(swapped_axes(context.resets()));
    }
    Terms state = first_state(context, x);
    if (context.training()) state.push_back(context.random());
    const Term outer_random = context.random();
    const Terms results = graph.scan(
        state, sequences,
        [&](Terms now, const Terms& frames) {
          if (context.training()) context.random() = now.back();
          now.resize(sizes.size());
          Terms next = masked_step(context, now, frames);
          if (context.training()) next.insert(next.end() - 1, context.random());
          return next;
        },
        reverse);
    context.random() = context.training() ? results[sizes.size()] : outer_random;
    for (size_t k = 0; k < sizes.size(); ++k) context.set_next_state("state" + std::to_string(k), results[k]);
    return swapped_axes(results.back());
  }
};

}  // namespace

Layer scan(std::vector<int64_t> state_sizes, ScanStep step, bool reverse) {
  for (const int64_t size : state_sizes) {
    if (size < 1) fail("scan: a state's size is ", size, ", expected 1 or more");
  }
  return {"scan", ScanLayer{std::move(state_sizes), std::move(step), reverse}};
}

}  // namespace rondel::layers
