#include "graph/loop_passes.h"

#include <algorithm>
#include <set>

#include "base/float_mode.h"

namespace rondel::graph {
namespace {

using plan::Value;
using plan::Values;

constexpr size_t kMostControlNodes = 64;
constexpr int64_t kMostControlBytes = 8 << 10;

// A loop may have no iterations, so only ops that no value can make fail are moved out of it.
constexpr std::string_view kHoistable[] = {
    "Add",  "Cast",    "Conv",    "Einsum", "Gemm", "LayerNormalization", "MatMul", "Mul",
    "Relu", "Sigmoid", "Softmax", "Sub",    "Tanh", "Transpose"};

// Input k of a Loop is input k of its body, output k - 1 of the body and output k - 2 of the node.
bool is_sound_loop(const Node& node) {
  return node.op == "Loop" && node.inputs.size() >= 2 && node.graphs[0].inputs.size() == node.inputs.size() &&
         node.graphs[0].outputs.size() == node.outputs.size() + 1 &&
         node.outputs.size() + 2 >= node.inputs.size();
}

// The part of a Loop's body that decides when it stops.
struct Control {
  std::set<const Node*> nodes;  // in the body's order
  std::set<size_t> carried{1};  // indices among the Loop's inputs, from the condition on
};

// Empty unless that part is a few cheap nodes that start from constants.
std::optional<Control> control_of(const Node& loop, const Network& network) {
  const Graph& body = loop.graphs[0];
  std::map<ValueId, const Node*> makers;
  for (const Node& node : body.nodes) {
    for (const ValueId id : node.outputs) makers[id] = &node;
  }
  Control control;
  for (std::vector<ValueId> pending{loop.inputs[0], loop.inputs[1], body.outputs[0]}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (id == kAbsent || id == body.inputs[0] || network.constants.contains(id)) continue;
    const size_t k = std::ranges::find(body.inputs, id) - body.inputs.begin();
    if (k < body.inputs.size()) {
      if (control.carried.insert(k).second)
        pending.insert(pending.end(), {loop.inputs[k], body.outputs[k - 1]});
      continue;
    }
    const Node* const maker = makers.contains(id) ? makers.at(id) : nullptr;
    if (maker == nullptr || maker->definition->is_costly || !maker->graphs.empty()) return {};
    if (control.nodes.insert(maker).second)
      pending.insert(pending.end(), maker->inputs.begin(), maker->inputs.end());
    if (control.nodes.size() > kMostControlNodes) return {};
  }
  return control;
}

// Runs only the control of a Loop, for at most `most` iterations, and returns how many there were.
int64_t count_trips(const Node& loop, const Control& control, const Network& network, int64_t most) {
  const IeeeFloatMode mode;
  const Graph& body = loop.graphs[0];
  plan::Builder builder({1 << 20});
  std::map<ValueId, Value> values{{kAbsent, {}}};
  const auto value_of = [&](ValueId id) {
    Value x = values.contains(id) ? values.at(id) : builder.constant(network.constants.at(id).tensor);
    if (x && item_size(x.dtype) == 2) throw plan::NeedsRun();  // half precision is computed in float32
    return x;
  };
  const auto scalar_of = [&](ValueId id, DType dtype, const Value& otherwise) {
    if (id != kAbsent && value_of(id).numel() != 1) throw plan::NeedsRun();
    return id == kAbsent ? otherwise : cast_to(reshaped(value_of(id), {}), dtype);
  };
  const Value limit = size_scalar(builder, most);
  plan::Repetition repetition{
      plan::map(plan::Function::minimum, {scalar_of(loop.inputs[0], DType::int64, limit), limit}),
      {},
      {},
      true};
  for (const size_t k : control.carried)
    repetition.carried.push_back(
        k == 1 ? scalar_of(loop.inputs[1], DType::bool_, builder.scalar(1, DType::bool_))
               : value_of(loop.inputs[k]));
  repetition.carried.push_back(size_scalar(builder, 0));
  const Value count = repeated(repetition, [&](const Values& arguments) {
                        auto argument = arguments.begin();
                        values[body.inputs[0]] = *argument++;
                        for (const size_t k : control.carried) values[body.inputs[k]] = *argument++;
                        for (const Node* const node : control.nodes) {
                          Values inputs;
                          for (const ValueId id : node->inputs) inputs.push_back(value_of(id));
                          const Values outputs = LoweringContext(*node, inputs, builder, nullptr).run();
                          for (size_t k = 0; k < outputs.size(); ++k)
                            values.emplace(node->outputs[k], outputs[k]);
                        }
                        Values results;
                        for (const size_t k : control.carried)
                          results.push_back(k == 1 ? scalar_of(body.outputs[0], DType::bool_, {})
                                                   : value_of(body.outputs[k - 1]));
                        results.push_back(*argument + like(*argument, 1));
                        return results;
                      }).back();
  const plan::Routine routine = builder.finish({count});
  if (routine.arena_bytes > kMostControlBytes) throw plan::NeedsRun();
  Storage arena(routine.arena_bytes.fixed());
  int64_t trips = 0;
  plan::Program::set_port(arena.data(), 0, &trips);
  routine.program.run(arena.data(), plan::kNoOpenSizes);
  return trips;
}

ValueId add_constant(Network& network, const std::string& name, const Tensor& tensor) {
  network.constants[network.values] = {name, tensor.clone()};
  return network.values++;
}

}  // namespace

bool hoist_unchanged_values(Graph& graph, const Op& identity) {
  const auto copy = [&](ValueId from, ValueId to) {
    return Node{{identity.name, {}, {}}, &identity, {from}, {to}, {}, {}, {}};
  };
  bool has_hoisted = false;
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    for (int64_t k = std::ssize(node.inputs) - 1; is_sound_loop(node) && k >= 2; --k) {
      Graph& body = node.graphs[0];
      if (body.outputs[k - 1] != body.inputs[k]) continue;
      has_hoisted = true;
      body.nodes.insert(body.nodes.begin(), copy(node.inputs[k], body.inputs[k]));
      nodes.push_back(copy(node.inputs[k], node.outputs[k - 2]));
      node.inputs.erase(node.inputs.begin() + k);
      body.inputs.erase(body.inputs.begin() + k);
      body.outputs.erase(body.outputs.begin() + k - 1);
      node.outputs.erase(node.outputs.begin() + k - 2);
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
  return has_hoisted;
}

void hoist_invariant_nodes(Graph& graph) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    if (node.op == "Loop" || node.op == "Scan") {
      Graph& body = node.graphs[0];
      std::set<ValueId> inside(body.inputs.begin(), body.inputs.end());
      for (Node& inner : std::exchange(body.nodes, {})) {
        const bool stays = std::ranges::count(kHoistable, inner.op) == 0 ||
                           std::ranges::any_of(inner.inputs, [&](ValueId id) {
                             return id != kAbsent && inside.contains(id);
                           });
        if (stays) inside.insert(inner.outputs.begin(), inner.outputs.end());
        (stays ? body.nodes : nodes).push_back(std::move(inner));
      }
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

void fold_trip_counts(Graph& graph, Network& network, int64_t& budget) {
  for (Node& node : graph.nodes) {
    if (!is_sound_loop(node) || network.values + 2 > kMaxValues) continue;
    const std::optional<Control> control = control_of(node, network);
    if (!control || control->nodes.empty()) continue;
    int64_t trips = budget;
    try {
      trips = count_trips(node, *control, network, budget);
    } catch (const Error&) {
      // A run reports it, if the loop ever gets that far.
    } catch (const plan::NeedsRun&) {
      continue;
    }
    if ((budget -= trips) == 0) return;
    bool goes_on = true;
    node.inputs[0] = add_constant(network, node.name + ".trips", Tensor::borrow(&trips, {}, DType::int64));
    node.inputs[1] = kAbsent;
    node.graphs[0].outputs[0] =
        add_constant(network, node.name + ".condition", Tensor::borrow(&goes_on, {}, DType::bool_));
  }
}

}  // namespace rondel::graph
