// A network as plain data. Ops have ONNX's names, and the meaning that ONNX's newest opset gives them, apart
// from the few differences in docs/format.md.
#pragma once

#include <variant>

#include "plan/step.h"
#include "rondel/graph.h"
#include "rondel/internal/onnx_header.h"

namespace rondel::graph {

inline constexpr int64_t kMaxValues = int64_t{1} << 20;  // also the limit on nodes
inline constexpr int kMaxNesting = 16;                   // of graphs within graphs

// Identifies a value within a whole network. A nested graph may read any value that is made before the node
// that holds the graph.
using ValueId = int64_t;
inline constexpr ValueId kAbsent = -1;  // an optional input or output that is left out

using rondel::Attribute;

struct Op;
struct Node;

// A list of nodes: a network's top level, a branch of an If, or the body of a loop.
struct Graph {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;  // in topological order
};

// One use of an op in a graph.
struct Node : plan::Origin {
  const Op* definition = nullptr;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  ByName<Attribute> attributes;
  std::vector<Graph> graphs;  // an If's branches for true and then for false, or a loop's body
  Metadata metadata;
  std::optional<Precision> precision = {};
  // Only in a graph that has been converted for streaming: the axis along which an op with a SlidingWindow
  // computes a block of its outputs. Its last input, after all of the op's own, is then int64: the number of
  // outputs, and optionally the padding in front and the first output's position modulo the window's period.
  std::optional<int64_t> sliding_axis = {};
};

struct Constant {
  std::string name;
  Tensor tensor;
};

// A whole model as data: the top-level graph, its ports, its weights and its settings.
struct Network {
  Graph graph;  // in a file, its inputs are the first values
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<ValueId, Constant> constants;
  int64_t values = 0;  // how many ValueIds there are, counting those of nested graphs
  Metadata metadata;
  Streaming streaming;
  std::optional<Precision> precision = {};
  std::filesystem::path source = {};                       // the file that it was loaded from, if any
  std::vector<std::filesystem::path> external_files = {};  // that hold the weights of that file, in ONNX
  OnnxHeader onnx_header = {};
};

// The id for a new value of the network. Throws past the limit.
ValueId add_value(Network& network);

// Calls visit(node, path) for each node, and then for the nodes in its nested graphs.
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

// The node's inputs, and the values that its nested graphs read from outside them.
std::vector<ValueId> reads_of(const Node& node);

// Throws unless the node's inputs, outputs, nested graphs and attribute names are what its op allows.
void check_signature(const Node& node);
// Throws unless the name of each attribute is in `allowed`, where they are separated by spaces.
void check_attributes(const Node& node, std::string_view allowed);

// Throws unless every value is made once and before it is read, and each node passes check_signature.
void validate(const Network& network);

// Whether a graph's values may have this dtype.
bool is_supported(DType dtype);

// Calls `body`, and prefixes the message of any Error that it throws with the node's op and name.
template <class Body>
void blaming(const Node& node, const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    throw Error(describe(node) + ": " + error.what());
  }
}

}  // namespace rondel::graph
