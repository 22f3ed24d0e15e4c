// The rules for ops that carry a state from frame to frame. Each step starts from the final state of the
// last.
#include "causal/rules.h"
#include "rondel/cast.h"

namespace rondel::causal {
namespace {

using graph::kAbsent;

Shape numbers_of(const graph::ValueInfo& info) {
  if (!info.shape) fail("the shape of its state changes from frame to frame");
  Shape shape;
  for (const Dim& size : *info.shape) {
    if (!size.is_number()) fail("its state grows with the clip");
    shape.push_back(size.number().fixed());
  }
  return shape;
}

// Whether a recurrent node's input of lengths says that every sequence is whole.
bool are_whole(const Converter& to, InferenceContext& context, size_t input, const Dim& steps,
               ValueId sequence) {
  const graph::ValueInfo& info = context.inputs[input];
  if (!info.sizes && (info.constant == nullptr || to.examples.empty())) return false;
  const Dim whole = info.sizes ? steps : (*to.examples[sequence].shape)[to[sequence].place.axis];
  return std::ranges::all_of(context.sizes(input), [&](const Dim& length) { return length == whole; });
}

}  // namespace

void convert_recurrent(Converter& to, Node& node, InferenceContext& context,
                       const std::vector<size_t>& inputs) {
  const graph::Recurrence recurrence =
      node.definition->recurrence(context).value_or(graph::Recurrence{0, {}, 0});
  if (recurrence.lengths && context.has(*recurrence.lengths)) {
    if (!are_whole(to, context, *recurrence.lengths, recurrence.steps, node.inputs[inputs[0]]))
      fail("it takes the lengths of its sequences, and those of a stream have no end");
    node.inputs[*recurrence.lengths] = kAbsent;
  }
  need_timeless(to, node, node.inputs.size());
  for (const size_t input : inputs) plain_place(to, node.inputs[input]);
  const size_t timeline = to.join(node, inputs).timeline;

  std::vector<Converter::State> states;
  for (const std::vector<size_t>& group : recurrence.states) {
    const graph::ValueInfo& last = context.outputs[recurrence.final_state + states.size()];
    node.inputs.resize(std::max(node.inputs.size(), group[0] + 1), kAbsent);
    const int64_t batch_axis = node.graphs.empty() && context.integer("layout", 0) == 0 ? 1 : 0;
    states.push_back(to.add_state(node.inputs[group[0]], last.dtype, numbers_of(last), batch_axis));
    node.inputs[group[0]] = states.back().value;
  }
  to.emit(node);
  for (size_t k = 0; k < states.size(); ++k) to.keep(states[k], node.outputs[recurrence.final_state + k]);
  for (const ValueId id : node.outputs) {
    if (id == kAbsent) continue;
    const std::optional<int64_t> axis = to.growing_axis(id);
    axis ? to.set_frames(id, {timeline, *axis}) : to.set_so_far(id);
  }
}

// The running total so far goes in front of the block, as one more term.
void convert_cumulative(Converter& to, Node& node, InferenceContext& context) {
  need_timeless(to, node, 1);
  const Place place = plain_place(to, node.inputs[0]);
  const bool is_exclusive = context.integer("exclusive", 0) != 0;
  Shape shape = to.shape_of(node.inputs[0]);
  shape[place.axis] = 1;
  // Adding to minus zero changes no bit, not even the sign of a zero.
  const double neutral = node.op == "CumProd" ? 1 : is_exclusive ? 0.0 : -0.0;
  const DType dtype = context.dtype(0);
  ops::NetworkBuilder& make = to.make;
  const ValueId initial =
      make("Expand", {make.constant(cast(Tensor::borrow(&neutral, {}), dtype, {}, {.threads = 1}).clone()),
                      make.integers(shape)});
  const Converter::State state = to.add_state(initial, dtype, shape, place.axis == 0 ? 1 : 0);
  const ValueId totals =
      make(node.op, {make("Concat", {state.value, node.inputs[0]}, {{"axis", place.axis}}), node.inputs[1]});
  const auto part = [&](int64_t begin, int64_t end) {
    return make("Slice", {totals, make.integers({begin}), make.integers({end}), make.integers({place.axis})});
  };
  to.keep(state, part(-1, INT64_MAX));
  is_exclusive ? part(0, -1) : part(1, INT64_MAX);
  make.network.graph.nodes.back().outputs = node.outputs;
  to.set_frames(node.outputs[0], place);
}

}  // namespace rondel::causal
