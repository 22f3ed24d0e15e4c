// Branches, and loops that stop themselves, in a graph that is being built.
#include <algorithm>

#include "ops/table.h"
#include "train/builder_state.h"

namespace rondel {
namespace {

// Calls `add_nodes`, and moves all the nodes that it adds into a graph that gives its results. None is left
// outside, where it would run, and might fail, even if the graph is never entered.
graph::Graph nested_graph(GraphBuilderState& state, std::vector<graph::ValueId> inputs,
                          const std::function<Terms()>& add_nodes) {
  std::vector<graph::Node>& nodes = state.network.graph.nodes;
  const int64_t first = std::ssize(nodes);
  graph::Graph nested{std::move(inputs), {}, {}};
  try {
    const Terms results = add_nodes();
    if (!std::ranges::all_of(results, &Term::defined)) fail("a result of a branch or a loop is missing");
    nested.outputs = state.ids_of(results);
  } catch (...) {
    nodes.resize(first);
    throw;
  }
  nested.nodes.assign(std::make_move_iterator(nodes.begin() + first), std::make_move_iterator(nodes.end()));
  nodes.resize(first);
  return nested;
}

Terms add_node(GraphBuilderState& state, std::string_view op, const Terms& inputs,
               std::vector<graph::Graph> graphs, size_t outputs) {
  graph::Node node{
      {{}, {}, state.scope, state.range}, ops::find_op(op), state.ids_of(inputs), {}, {}, {}, {}};
  node.graphs = std::move(graphs);
  Terms results(outputs);
  for (Term& result : results) result = state.term(node.outputs.emplace_back(state.new_value()));
  state.append(std::move(node));
  return results;
}

}  // namespace

Terms GraphBuilder::loop_while(const Term& condition, const Terms& state,
                               const std::function<Terms(const Terms&)>& step) const {
  if (!condition.defined() || !std::ranges::all_of(state, &Term::defined))
    fail("loop_while: the condition or a state is missing");
  // A Loop's body also takes the number of the iteration and the condition.
  Terms inputs{number(0, DType::int64), condition};
  inputs.insert(inputs.end(), state.begin(), state.end());
  Terms parameters;
  for (const graph::ValueId id : state_->ids_of(inputs)) {
    const graph::ValueId parameter = state_->new_value();
    state_->infos.set(parameter, {state_->infos[id].shape, state_->infos[id].dtype});
    parameters.push_back(state_->term(parameter));
  }
  graph::Graph body = nested_graph(*state_, state_->ids_of(parameters), [&] {
    Terms results = step({parameters.begin() + 2, parameters.end()});
    if (results.size() != state.size() + 1)
      fail("loop_while: the step must return a condition and the ", state.size(), " next states");
    return results;
  });
  inputs[0] = {};  // the number of trips has no limit
  return add_node(*state_, "Loop", inputs, {std::move(body)}, state.size());
}

Terms GraphBuilder::branch(const Term& condition, const std::function<Terms()>& if_true,
                           const std::function<Terms()>& if_false) const {
  std::vector<graph::Graph> sides{nested_graph(*state_, {}, if_true), nested_graph(*state_, {}, if_false)};
  const size_t outputs = sides[0].outputs.size();
  return add_node(*state_, "If", {condition}, std::move(sides), outputs);
}

}  // namespace rondel
