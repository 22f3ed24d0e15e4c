// Shape inference: finds the dtypes and symbolic shapes of a network's values without running it.
#pragma once

#include "graph/op.h"

namespace rondel::graph {

// A relation between symbolic sizes that must hold for the network to run.
struct Constraint {
  Dim left;
  const char* relation;  // " == " or " >= "
  Dim right;
};

// A recurrent node whose number of steps is symbolic or 1, so that its steps may be a stream's frames.
struct RecurrentNode {
  const Node* node;
  Recurrence recurrence;
  bool is_certain;  // false in a branch or a loop that may not run
};

struct Inferred {
  ValueInfos outputs;                   // without their contents
  ValueInfos values;                    // the same for every value, by its id
  std::vector<Constraint> constraints;  // what the nodes need of the symbolic sizes
  std::vector<RecurrentNode> recurrent_nodes;
};

// Throws for a node that cannot run whatever the sizes are, unless that node is in a branch or a loop.
Inferred infer_shapes(const Network& network, const ValueInfos& inputs);

// Infers shapes one node at a time, while a network is being built.
class GrowingInference {
 public:
  GrowingInference();
  // Starts with the network's constants, which must not move.
  explicit GrowingInference(const Network& network);
  ~GrowingInference();

  // Declares an input or a constant. A constant's tensor must not move, as `info` points to it.
  // Symbolic contents that are all numbers become a constant.
  void set(ValueId id, ValueInfo info);
  // Infers the node's outputs. Throws if the node cannot run.
  // With `followed`, the size of an axis that the inputs place, it also follows that axis through the node:
  // see graph/axes.h. Returns what the node needs of the symbolic sizes.
  std::vector<Constraint> add(const Node& node, std::optional<Dim> followed = {});
  const ValueInfo& operator[](ValueId id) const;

 private:
  std::unique_ptr<class Walker> walker_;
};

// A size that the port leaves open and unnamed is named after the port and the axis, as in "state[1]".
ValueInfo value_info_of(const Port& port);
ValueInfo value_info_of(const Tensor& constant);

// Empty unless all the sizes are numbers.
std::optional<Shape> as_numbers(const Dims& sizes);

}  // namespace rondel::graph
