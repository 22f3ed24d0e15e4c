// Reverse-mode differentiation: a gradient node for each node between the sources and the outputs.
#include <algorithm>

#include "ops/table.h"
#include "train/draft.h"

namespace rondel {
namespace {

using graph::kAbsent;
using graph::ValueId;

class Differentiator {
 public:
  Differentiator(GraphDraft& draft, const std::vector<ValueId>& sources)
      : draft_(draft), varies_(draft.network.values), gradients_(draft.network.values, kAbsent) {
    for (const ValueId id : sources) varies_[id] = true;
    for (const graph::Node& node : draft.network.graph.nodes) {
      if (std::ranges::none_of(node.inputs, [&](ValueId id) { return varies(id); })) continue;
      for (const ValueId id : node.outputs) {
        if (id != kAbsent && plan::is_floating(draft.facts[id].dtype)) varies_[id] = true;
      }
    }
  }

  void add_to(ValueId id, ValueId gradient) {
    if (!varies(id)) return;
    gradients_[id] = gradients_[id] == kAbsent
                         ? gradient
                         : draft_.id_of(draft_.term(gradients_[id]) + draft_.term(gradient));
  }

  void run() {
    const Restore<std::string> scope{draft_.scope};
    const Restore<GraphDraft::Label> range{draft_.range};
    for (size_t i = draft_.network.graph.nodes.size(); i-- > 0;) differentiate(draft_.network.graph.nodes[i]);
  }

  ValueId of(ValueId id) const { return id == kAbsent ? id : gradients_[id]; }

 private:
  bool varies(ValueId id) const { return id != kAbsent && varies_[id]; }

  // By value, as the list of nodes grows.
  void differentiate(graph::Node node) {
    const std::vector<ValueId> inputs = node.inputs;
    const std::vector<ValueId> outputs = std::exchange(node.outputs, {});
    const auto is_old = [&](ValueId id) { return id < std::ssize(varies_); };
    if (!std::ranges::all_of(outputs, is_old) ||
        std::ranges::all_of(outputs, [&](ValueId id) { return of(id) == kAbsent; }))
      return;
    if (std::ranges::none_of(inputs, [&](ValueId id) { return varies(id); })) return;
    const graph::Op& op = *node.definition;
    node.definition = ops::find_gradient(op);
    if (node.definition == nullptr) fail(describe(node), ": this op has no gradient");
    for (int64_t k = 0; k < std::ssize(outputs); ++k)
      node.inputs.push_back(of(outputs[k]) != kAbsent || k == op.tape ? outputs[k] : kAbsent);
    for (const ValueId id : outputs) node.inputs.push_back(of(id));
    for (const ValueId id : inputs) node.outputs.push_back(varies(id) ? draft_.new_value() : kAbsent);
    draft_.scope = node.scope;
    draft_.range = node.range = draft_.backprop_ranges[node.range];
    draft_.append(node);
    for (size_t i = 0; i < inputs.size(); ++i) add_to(inputs[i], node.outputs[i]);
  }

  GraphDraft& draft_;
  std::vector<bool> varies_;
  std::vector<ValueId> gradients_;
};

}  // namespace

Terms GraphBuilder::gradients(const Terms& outputs, const Terms& upstream, const Terms& sources) const {
  if (outputs.size() != upstream.size())
    fail("there are ", outputs.size(), " outputs, and gradients for ", upstream.size());
  for (const Terms* terms : {&outputs, &upstream, &sources}) {
    for (const Term& term : *terms) {
      if (!plan::is_floating(term.dtype()))
        fail("a term is ", to_string(term.dtype()), ", and only floats have gradients");
    }
  }
  Differentiator differentiator(*draft_, draft_->ids_of(sources));
  for (size_t k = 0; k < outputs.size(); ++k)
    differentiator.add_to(draft_->id_of(outputs[k]), draft_->id_of(upstream[k]));
  differentiator.run();
  Terms results;
  for (const Term& source : sources) {
    const Term found = draft_->term(differentiator.of(draft_->id_of(source)));
    results.push_back(found.defined()
                          ? found
                          : apply_op("Expand", {number(0, source.dtype()), apply_op("Shape", {source})}));
  }
  return results;
}

}  // namespace rondel
