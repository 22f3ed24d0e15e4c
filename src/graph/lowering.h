// From a graph to steps, for inputs of known sizes.
#pragma once

#include "graph/op.h"

namespace rondel::graph {

// A call's own, which comes before a node's; and what a node with none inherits.
struct PrecisionChoice {
  std::optional<Precision> forced = {};
  Precision inherited = Precision::ieee;

  friend bool operator==(const PrecisionChoice&, const PrecisionChoice&) = default;
};

class Lowerer {
 public:
  Lowerer(const Network& network, plan::Builder& builder, PrecisionChoice precision)
      : network_(network), builder_(builder), precision_(precision), values_(network.values) {}

  plan::Values lower(const Graph& graph, const plan::Values& arguments);

 private:
  plan::Value value(ValueId id);

  const Network& network_;
  plan::Builder& builder_;
  PrecisionChoice precision_;
  plan::Values values_;
};

// The outputs of a node whose inputs are these constants, as views of them where it only rearranges them.
// Empty if it fails or needs more than `memory_limit` bytes, which leaves the matter to the time of planning.
std::optional<std::vector<Tensor>> fold(const Node& node, const std::vector<Tensor>& inputs,
                                        int64_t memory_limit);

}  // namespace rondel::graph
