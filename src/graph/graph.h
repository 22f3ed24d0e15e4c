// A network as plain data. Ops have ONNX's names and, with the few differences in docs/format.md, the meaning
// that its newest opset gives them.
#pragma once

#include <variant>

#include "plan/step.h"
#include "rondel/graph.h"

namespace rondel::graph {

inline constexpr int64_t kMaxValues = int64_t{1} << 20;  // and nodes
inline constexpr int kMaxNesting = 16;

// Numbers a value within a whole network. A nested graph may read any value that is made before its node.
using ValueId = int64_t;
inline constexpr ValueId kAbsent = -1;

using rondel::Attribute;

struct Op;
struct Node;

struct Graph {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;  // each after those that it reads
};

struct Node : plan::Origin {
  const Op* definition = nullptr;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  ByName<Attribute> attributes;
  std::vector<Graph> graphs;  // the branch for true and then for false, or the body
  Metadata metadata;
  std::optional<Precision> precision = {};
};

struct Constant {
  std::string name;
  Tensor tensor;
};

struct Network {
  Graph graph;  // its inputs are the first values
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<ValueId, Constant> constants;
  int64_t values = 0;
  Metadata metadata;
  Streaming streaming;
  std::optional<Precision> precision = {};
};

// Calls visit(node, path) for each node and then those nested in it.
template <class AnyGraph, class Visitor>
void for_each_node(AnyGraph& graph, const Visitor& visit, const std::string& prefix = "") {
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    auto& node = graph.nodes[i];
    const std::string path = prefix + "nodes[" + std::to_string(i) + "]";
    visit(node, path);
    for (size_t k = 0; k < node.graphs.size(); ++k)
      for_each_node(node.graphs[k], visit, path + ".graphs[" + std::to_string(k) + "].");
  }
}

// Throws unless the node has what its op takes.
void check_signature(const Node& node);

// Throws unless every value is made once and before it is read, and each node has what its op takes.
void validate(const Network& network);

// Whether a graph's values may have this dtype.
bool is_supported(DType dtype);

// Calls `body`, and puts the node in front of its errors.
template <class Body>
void blaming(const Node& node, const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    throw Error(describe(node) + ": " + error.what());
  }
}

}  // namespace rondel::graph
