// Shapes without data.
#pragma once

#include "graph/op.h"

namespace rondel::graph {

struct Constraint {
  Dim left;
  const char* relation;  // " == " or " >= "
  Dim right;
};

struct Inferred {
  Facts outputs;  // shapes and dtypes only
  std::vector<Constraint> constraints;
};

// Throws for a node that cannot run whatever the sizes are, unless it is in a branch or a loop.
Inferred infer_shapes(const Network& network, const Facts& inputs);

// Follows a network while it is built.
class GrowingInference {
 public:
  GrowingInference();
  ~GrowingInference();

  // A constant's tensor must stay where it is.
  void set(ValueId id, Fact fact);
  // Throws if the node cannot run.
  void add(const Node& node);
  const Fact& operator[](ValueId id) const;

 private:
  std::unique_ptr<class Walker> walker_;
};

// A size that the port leaves open and unnamed is called after it, as "state[1]".
Fact fact_of(const Port& port);
Fact fact_of(const Tensor& constant);

}  // namespace rondel::graph
