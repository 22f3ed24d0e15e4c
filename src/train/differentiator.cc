#include "train/differentiator.h"

#include <algorithm>

#include "ops/table.h"

namespace rondel {

using graph::kAbsent;
using graph::ValueId;

Differentiator::Differentiator(GraphBuilderState& state, const std::vector<ValueId>& sources, size_t first)
    : state_(state),
      first_(first),
      end_(state.network.graph.nodes.size()),
      varies_(sources.begin(), sources.end()) {
  for (const graph::Node& node : std::span(state.network.graph.nodes).subspan(first)) {
    if (node.op == "rondel.Detach" ||
        std::ranges::none_of(reads_of(node), [&](ValueId id) { return varies(id); }))
      continue;
    for (const ValueId id : node.outputs) {
      if (id != kAbsent && plan::is_floating(state.infos[id].dtype)) varies_.insert(id);
    }
  }
}

void Differentiator::add_to(ValueId id, ValueId gradient) {
  if (!varies(id) || gradient == kAbsent) return;
  gradients_[id] = of(id) == kAbsent ? gradient : state_.id_of(state_.term(of(id)) + state_.term(gradient));
}

void Differentiator::run() {
  const Restore<std::string> scope{state_.scope};
  const Restore<GraphBuilderState::Label> range{state_.range};
  for (size_t i = end_; i-- > first_;) differentiate(i);
}

ValueId Differentiator::zeros_like(ValueId id) const {
  const Term x = state_.term(id);
  return state_.id_of(apply_op("Expand", {x.graph().number(0, x.dtype()), apply_op("Shape", {x})}));
}

ValueId Differentiator::or_zeros(ValueId id) const { return of(id) != kAbsent ? of(id) : zeros_like(id); }

void Differentiator::differentiate(size_t index) {
  if (std::ranges::all_of(state_.network.graph.nodes[index].outputs,
                          [&](ValueId id) { return of(id) == kAbsent; }))
    return;
  graph::Node node = state_.network.graph.nodes[index];  // a copy, since adding nodes may move the list
  if (node.op == "rondel.Detach" ||
      std::ranges::none_of(reads_of(node), [&](ValueId id) { return varies(id); }))
    return;
  state_.scope = node.scope;
  state_.range = node.range = state_.backprop_ranges[node.range];
  if (node.op == "Scan") return differentiate_scan(index);

  const std::vector<ValueId> inputs = node.inputs;
  const std::vector<ValueId> outputs = std::exchange(node.outputs, {});
  const graph::Op& op = *node.definition;
  node.definition = ops::find_gradient(op);
  if (node.definition == nullptr) fail(describe(node), ": this op has no gradient");
  for (int64_t k = 0; k < std::ssize(outputs); ++k)
    node.inputs.push_back(of(outputs[k]) != kAbsent || k == op.tape ? outputs[k] : kAbsent);
  for (const ValueId id : outputs) node.inputs.push_back(of(id));
  for (const ValueId id : inputs) node.outputs.push_back(varies(id) ? state_.new_value() : kAbsent);
  state_.append(node);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (op.is_costly && captures_.contains(inputs[i])) {
      parts_.emplace_back(inputs[i], node.outputs[i]);
    } else {
      add_to(inputs[i], node.outputs[i]);
    }
  }
}

Terms GraphBuilder::gradients(const Terms& outputs, const Terms& upstream, const Terms& sources) const {
  if (outputs.size() != upstream.size())
    fail("there are ", outputs.size(), " outputs, and gradients for ", upstream.size());
  for (const Terms* terms : {&outputs, &upstream, &sources}) {
    for (const Term& term : *terms) {
      if (!plan::is_floating(term.dtype()))
        fail("a term is ", to_string(term.dtype()), ", and only floats have gradients");
    }
  }
  Differentiator differentiator(*state_, state_->ids_of(sources));
  for (size_t k = 0; k < outputs.size(); ++k)
    differentiator.add_to(state_->id_of(outputs[k]), state_->id_of(upstream[k]));
  differentiator.run();
  Terms results;
  for (const Term& source : sources)
    results.push_back(state_->term(differentiator.or_zeros(state_->id_of(source))));
  return results;
}

}  // namespace rondel
