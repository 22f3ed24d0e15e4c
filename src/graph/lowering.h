// From a graph to steps, for inputs of known sizes.
#pragma once

#include "graph/op.h"

namespace rondel::graph {

class Lowerer {
 public:
  Lowerer(const Network& network, plan::Builder& builder)
      : network_(network), builder_(builder), values_(network.values) {}

  plan::Values lower(const Graph& graph, const plan::Values& arguments);

 private:
  plan::Value value(ValueId id);

  const Network& network_;
  plan::Builder& builder_;
  plan::Values values_;
};

// The outputs of a node whose inputs are these constants, as views of them where it only rearranges them.
// Empty if it fails or needs more than `memory_limit` bytes, which leaves the matter to the time of planning.
std::optional<std::vector<Tensor>> fold(const Node& node, const std::vector<Tensor>& inputs,
                                        int64_t memory_limit);

}  // namespace rondel::graph
