// Lowering: turns a graph into the steps of a plan.
//
// Most graphs become one plan. Where a size depends on data, the graph is cut into stages, each with a plan
// of its own: a stage ends before the node that needs the data, and the next takes that data as an input.
#pragma once

#include "graph/value_index.h"

namespace rondel::graph {

// Decides the precision that each node runs in.
struct PrecisionChoice {
  std::optional<Precision> forced = {};   // set by the call; overrides a node's own
  Precision inherited = Precision::ieee;  // for nodes that have none of their own

  friend bool operator==(const PrecisionChoice&, const PrecisionChoice&) = default;
};

// Where a stage starts: at a node of the top level, of a branch or of a loop's body.
struct Stage {
  const Graph* graph;
  size_t first = 0;
  bool resumes = false;  // the runtime has just run the control flow of the node `first`

  friend auto operator<=>(const Stage&, const Stage&) = default;
};

// Where an input of a stage comes from: a value that an earlier stage saved, or a result of the control flow
// that this stage resumes from.
struct Source {
  bool is_result;
  int64_t index;  // a ValueId, or the number of the result
};

// What a stage takes and gives.
struct StagePorts {
  std::vector<Source> inputs;
  // If there is no next stage, the results are the graph's outputs. Otherwise they are the values `saved`,
  // and then, if the next stage resumes, the arguments of `flow`.
  std::optional<Stage> next;
  std::vector<ValueId> saved;
  ControlFlow flow;
};

// Lowers one stage of a network, node by node, and remembers the plan::Value for each ValueId.
class Lowerer {
 public:
  // The example's value for an input of the stage. Null for a constant, which the stage must make itself.
  using Examples = std::function<const TensorView*(Source)>;

  Lowerer(const Network& network, const ValueIndex& index, plan::Builder& builder, PrecisionChoice precision,
          Examples examples)
      : network_(network),
        index_(index),
        builder_(builder),
        precision_(precision),
        examples_(std::move(examples)),
        values_(network.values) {}

  // Adds the stage's steps to the builder, fills in `ports`, and returns the results. What ops compute in
  // half precision stays float32 from one to the next. It is rounded only by an explicit Cast, or at the end
  // of the top level, to the dtypes of `outputs`.
  plan::Values lower_stage(const Stage& stage, std::span<const Port> outputs);

  StagePorts ports;

 private:
  friend class LoweringContext;

  plan::Values lower(const Graph& graph, const plan::Values& arguments);
  void lower(const Node& node);
  plan::Values values_of(const std::vector<ValueId>& ids);
  plan::Value input(Source source, const TensorView& example);
  // Gets those of the values that come from before the stage: as inputs, or by lowering constant nodes again.
  void fetch(std::vector<ValueId> ids);
  plan::Values end_before(const Stage& stage, size_t node, bool resumes);

  const Network& network_;
  const ValueIndex& index_;
  plan::Builder& builder_;
  PrecisionChoice precision_;
  Examples examples_;
  plan::Values values_;
  const Node* resumed_ = nullptr;
};

// Constant folding: computes the outputs of a node from constant inputs. An output that only rearranges an
// input is a view of it. Empty if the op is costly or has nested graphs, or if it fails or needs more than
// `memory_limit` bytes; the node is then left for planning.
std::optional<std::vector<Tensor>> fold(const Node& node, const std::vector<Tensor>& inputs,
                                        int64_t memory_limit);

}  // namespace rondel::graph
