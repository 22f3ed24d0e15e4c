#include "graph/value_index.h"

#include <algorithm>

namespace rondel::graph {

ValueIndex::ValueIndex(const Network& network, const ValueInfos& infos) : entries_(network.values) {
  for (const auto& [id, constant] : network.constants) entries_[id].is_constant = true;
  std::vector<int64_t> positions;
  add(network.graph, positions);
  for (size_t i = 0; i < network.inputs.size(); ++i)
    entries_[network.graph.inputs[i]].input = static_cast<int64_t>(i);
  for (size_t id = 0; id < entries_.size(); ++id) {
    entries_[id].dtype = infos[id].dtype;
    if (!infos[id].shape) continue;
    Shape& shape = entries_[id].shape.emplace();
    for (const Dim& size : *infos[id].shape) shape.push_back(size.is_number() ? size.number().fixed() : -1);
  }
}

void ValueIndex::add(const Graph& graph, std::vector<int64_t>& positions) {
  const auto depth = static_cast<int>(positions.size());
  const auto read = [&](ValueId id) {
    if (id != kAbsent) entries_[id].last_read = positions[entries_[id].depth];
  };
  const auto is_constant = [&](ValueId id) { return id == kAbsent || entries_[id].is_constant; };
  for (const ValueId id : graph.inputs) entries_[id] = {&graph, depth};
  positions.push_back(0);
  for (const Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, read);
    for (const Graph& nested : node.graphs) add(nested, positions);
    const Entry made{&graph,   depth, &node,
                     nodes_++, -1,    node.graphs.empty() && std::ranges::all_of(node.inputs, is_constant)};
    for (const ValueId id : node.outputs) id == kAbsent ? void() : void(entries_[id] = made);
    ++positions.back();
  }
  std::ranges::for_each(graph.outputs, read);
  positions.pop_back();
}

}  // namespace rondel::graph
