// The gradient of a Scan is a Scan in the other direction, which carries the gradients of the state.
//
// The forward Scan stores its state and the results of its costly ops at each step. The backward body
// computes the cheap ops again from those, and is then differentiated like any graph.
#include <algorithm>

#include "train/differentiator.h"

namespace rondel {
namespace {

using graph::kAbsent;
using graph::ValueId;
using ValueIds = std::vector<ValueId>;

// A second copy of a body's nodes, at the end of the network.
struct BodyCopy {
  GraphBuilderState& state;
  std::map<ValueId, ValueId> copies = {};

  ValueId of(ValueId id) const { return copies.contains(id) ? copies.at(id) : id; }

  void define(ValueIds& ids) {
    for (ValueId& id : ids) {
      if (id == kAbsent) continue;
      const ValueId copy = copies[id] = state.new_value();
      state.infos.set(copy, state.infos[std::exchange(id, copy)]);
    }
  }

  void rename(graph::Node& node) {
    for (ValueId& id : node.inputs) id = of(id);
    for (graph::Graph& nested : node.graphs) {
      define(nested.inputs);
      for (graph::Node& inner : nested.nodes) rename(inner);
      for (ValueId& id : nested.outputs) id = of(id);
    }
    define(node.outputs);
  }
};

}  // namespace

void Differentiator::differentiate_scan(size_t index) {
  std::vector<graph::Node>& nodes = state_.network.graph.nodes;
  const graph::Node scan = nodes[index];
  const graph::Graph& body = scan.graphs[0];
  const graph::InferenceContext attributes(scan, {});
  if (attributes.has("num_summed_outputs")) fail("the gradient of a scan has no gradient of its own");
  const size_t states = scan.inputs.size() - attributes.integer("num_scan_inputs");
  const auto is_float = [&](ValueId id) { return plan::is_floating(state_.infos[id].dtype); };

  // The forward body again. `stored` has the values that the backward one reads and does not compute.
  const size_t first = nodes.size();
  BodyCopy copy{state_};
  ValueIds arguments = body.inputs;
  copy.define(arguments);
  ValueIds stored(body.inputs.begin(), body.inputs.begin() + states);
  std::set<ValueId> costly;
  for (graph::Node node : body.nodes) {
    const bool is_stored = node.definition->is_costly;
    if (is_stored)
      std::ranges::copy_if(node.outputs, std::back_inserter(stored),
                           [](ValueId id) { return id != kAbsent; });
    copy.rename(node);
    node.range = state_.range;
    if (is_stored) costly.insert(node.outputs.begin(), node.outputs.end());
    nodes.push_back(std::move(node));
  }
  costly.erase(kAbsent);

  std::set<ValueId> captures;
  std::ranges::copy_if(graph::reads_of({{}, nullptr, {}, {}, {}, scan.graphs, {}}),
                       std::inserter(captures, captures.end()), [&](ValueId id) { return varies(id); });
  ValueIds sources(captures.begin(), captures.end());
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (k < states ? is_float(arguments[k]) : varies(scan.inputs[k])) sources.push_back(arguments[k]);
  }
  Differentiator inner(state_, sources, first);
  inner.captures_ = captures;

  // The backward Scan's inputs, each with its body's parameter; and the body's results, each with the value
  // whose gradient it is.
  std::vector<std::pair<ValueId, ValueId>> inputs;
  std::vector<std::pair<ValueId, ValueId>> results;
  for (size_t k = 0; k < scan.outputs.size(); ++k) {
    const ValueId upstream = of(scan.outputs[k]);
    if (k < states ? !is_float(scan.inputs[k]) : upstream == kAbsent) continue;
    const ValueId parameter = state_.body_input(k < states ? scan.inputs[k] : scan.outputs[k], k >= states);
    inputs.emplace_back(upstream != kAbsent ? upstream : zeros_like(scan.inputs[k]), parameter);
    inner.add_to(copy.of(body.outputs[k]), parameter);
  }
  inner.run();
  size_t carried = 0;
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (k < states ? !is_float(arguments[k]) : inner.of(arguments[k]) == kAbsent) continue;
    results.emplace_back(inner.or_zeros(arguments[k]), scan.inputs[k]);
    if (k < states) ++carried;
  }
  const size_t first_summed = results.size();
  for (const auto& [capture, part] : inner.parts_) results.emplace_back(part, capture);
  for (const ValueId capture : captures) {
    if (inner.of(capture) != kAbsent) results.emplace_back(inner.of(capture), capture);
  }

  nodes.erase(std::remove_if(nodes.begin() + first, nodes.end(),
                             [&](const graph::Node& node) {
                               return std::ranges::any_of(node.outputs,
                                                          [&](ValueId id) { return costly.contains(id); });
                             }),
              nodes.end());
  ValueIds parameters = arguments;
  parameters.insert(parameters.end(), costly.begin(), costly.end());
  for (const auto& input : inputs) parameters.push_back(input.second);
  ValueIds outputs;
  for (const auto& result : results) outputs.push_back(result.first);
  graph::Graph backward = state_.take_body(first, parameters, outputs);

  // Only what the backward body reads is stored. The last sequence is always given, for the number of steps.
  backward.inputs.clear();
  const ValueIds read = graph::reads_of({{}, nullptr, {}, {}, {}, {backward}, {}});
  for (const ValueId id : stored) {
    if (std::ranges::count(read, copy.of(id)) > 0)
      inputs.emplace_back(state_.stored_by_scan(index, id), copy.of(id));
  }
  for (size_t k = states; k < arguments.size(); ++k) {
    if (std::ranges::count(read, arguments[k]) > 0 || k + 1 == arguments.size())
      inputs.emplace_back(scan.inputs[k], arguments[k]);
  }
  ValueIds given;
  for (const auto& [input, parameter] : inputs) {
    given.push_back(input);
    backward.inputs.push_back(parameter);
  }
  const ValueIds gradients =
      state_.add_scan(std::move(backward), given, given.size() - carried, results.size() - first_summed,
                      !attributes.has("scan_input_directions"));
  for (size_t k = 0; k < results.size(); ++k) add_to(results[k].second, gradients[k]);
}

}  // namespace rondel
