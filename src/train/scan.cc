// Loops in a graph that is being built. The step adds its nodes like any others, and those that depend on its
// arguments are then moved into the body of a Scan.
#include <algorithm>
#include <set>

#include "ops/table.h"
#include "rondel/internal/arguments.h"
#include "train/builder_state.h"

namespace rondel {

using graph::ValueId;

ValueId GraphBuilderState::body_input(ValueId of, bool is_frame) {
  graph::ValueInfo info = infos[of].without_contents();
  if (!info.shape) fail("scan: the shape of a state or a sequence depends on the data");
  if (is_frame && info.shape->empty()) fail("scan: a sequence has no axes");
  if (is_frame) info.shape->erase(info.shape->begin());
  const ValueId id = new_value();
  infos.set(id, {info.shape, info.dtype});
  return id;
}

graph::Graph GraphBuilderState::take_body(size_t first, std::vector<ValueId> inputs,
                                          std::vector<ValueId> outputs) {
  std::set<ValueId> inside(inputs.begin(), inputs.end());
  graph::Graph body{std::move(inputs), std::move(outputs), {}};
  std::vector<graph::Node>& nodes = network.graph.nodes;
  std::vector<graph::Node> added(std::make_move_iterator(nodes.begin() + first),
                                 std::make_move_iterator(nodes.end()));
  nodes.resize(first);
  for (graph::Node& node : added) {
    const bool is_inside =
        std::ranges::any_of(reads_of(node), [&](ValueId id) { return inside.contains(id); });
    if (is_inside) inside.insert(node.outputs.begin(), node.outputs.end());
    (is_inside ? body.nodes : nodes).push_back(std::move(node));
  }
  std::set<ValueId> needed(body.outputs.begin(), body.outputs.end());
  std::vector<graph::Node> kept;
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (!node->definition->is_always_kept &&
        std::ranges::none_of(node->outputs, [&](ValueId id) { return needed.contains(id); }))
      continue;
    for (const ValueId id : reads_of(*node)) needed.insert(id);
    kept.push_back(std::move(*node));
  }
  body.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  return body;
}

std::vector<ValueId> GraphBuilderState::add_scan(graph::Graph body, std::vector<ValueId> inputs,
                                                 size_t sequences, size_t summed, bool reverse) {
  const size_t stacked = body.outputs.size() - (inputs.size() - sequences) - summed;
  graph::Node node{{{}, {}, scope, range},
                   ops::find_op("Scan"),
                   std::move(inputs),
                   {},
                   {{"num_scan_inputs", static_cast<int64_t>(sequences)}},
                   {},
                   {}};
  if (summed > 0) node.attributes["num_summed_outputs"] = static_cast<int64_t>(summed);
  if (reverse) node.attributes["scan_input_directions"] = Shape(sequences, 1);
  if (reverse) node.attributes["scan_output_directions"] = Shape(stacked, 1);
  while (node.outputs.size() < body.outputs.size()) node.outputs.push_back(new_value());
  node.graphs.push_back(std::move(body));
  append(std::move(node));
  return network.graph.nodes.back().outputs;
}

ValueId GraphBuilderState::stored_by_scan(size_t index, ValueId value) {
  if (tape.contains(value)) return tape.at(value);
  graph::Node& node = network.graph.nodes[index];
  const ValueId stack = tape[value] = new_value();
  node.graphs[0].outputs.push_back(value);
  node.outputs.push_back(stack);
  if (const auto directions = node.attributes.find("scan_output_directions");
      directions != node.attributes.end())
    std::get<Shape>(directions->second).push_back(1);
  graph::ValueInfo info{infos[value].shape, infos[value].dtype};
  if (info.shape) info.shape->insert(info.shape->begin(), infos[node.inputs.back()].shape->front());
  infos.set(stack, info);
  return stack;
}

Terms GraphBuilder::scan(const Terms& state, const Terms& sequences, const ScanStep& step,
                         bool reverse) const {
  if (sequences.empty()) fail("scan: there is no sequence");
  std::vector<ValueId> inputs;
  std::vector<ValueId> parameters;
  Terms arguments[2];
  for (const bool is_frame : {false, true}) {
    for (const Term& term : is_frame ? sequences : state) {
      if (!term.defined()) fail("scan: a state or a sequence is missing");
      parameters.push_back(state_->body_input(inputs.emplace_back(state_->id_of(term)), is_frame));
      arguments[is_frame ? 1 : 0].push_back(state_->term(parameters.back()));
    }
  }
  const size_t first = state_->network.graph.nodes.size();
  Terms results;
  try {
    results = step(arguments[0], arguments[1]);
    if (results.size() < state.size() || !std::ranges::all_of(results, &Term::defined))
      fail("scan: the step must return the ", state.size(), " next states, and then any outputs");
    for (size_t k = 0; k < state.size(); ++k) {
      const Port before{"", state[k].dtype(), state[k].shape()};
      const Port after{"", results[k].dtype(), results[k].shape()};
      if (before.dtype != after.dtype || before.shape != after.shape)
        fail("scan: state ", k, " is ", type_of(before), ", and the step makes it ", type_of(after));
    }
  } catch (...) {
    state_->take_body(first, parameters, {});
    throw;
  }
  Terms outputs;
  for (const ValueId id : state_->add_scan(state_->take_body(first, parameters, state_->ids_of(results)),
                                           inputs, sequences.size(), 0, reverse))
    outputs.push_back(state_->term(id));
  return outputs;
}

Terms GraphBuilder::loop(const Terms& state, const Term& trips, const ScanStep& step) const {
  return scan(state, {apply_op("Range", {number(0, DType::int64), trips, number(1, DType::int64)})}, step);
}

Terms GraphBuilder::tape() const {
  Terms stacks;
  for (const graph::Node& node : state_->network.graph.nodes) {
    for (size_t k = 0; node.op == "Scan" && k < node.outputs.size(); ++k) {
      const auto found = state_->tape.find(node.graphs[0].outputs[k]);
      if (found != state_->tape.end() && found->second == node.outputs[k])
        stacks.push_back(state_->term(found->second));
    }
  }
  return stacks;
}

}  // namespace rondel
