// GraphBuilderState, the private state that a GraphBuilder and its Terms share.
#pragma once

#include "base/restore.h"
#include "graph/inference.h"
#include "rondel/graph.h"

namespace rondel {

struct GraphBuilderState : std::enable_shared_from_this<GraphBuilderState> {
  using Label = std::shared_ptr<const plan::RangeLabel>;

  static GraphBuilderState& of(const GraphBuilder& graph) { return *graph.state_; }

  Term term(graph::ValueId id);
  // Returns kAbsent for a term that is left out. Throws if the term is of another graph.
  graph::ValueId id_of(const Term& term) const;
  std::vector<graph::ValueId> ids_of(const Terms& terms) const;
  graph::ValueId new_value();
  // Names the node after its scope, checks it, infers its outputs and adds it to the network.
  void append(graph::Node node);

  // In scan.cc. A new value for a loop's body: one like `of`, or with `is_frame` one slice of it.
  graph::ValueId body_input(graph::ValueId of, bool is_frame);
  // Takes the nodes from `first` on that depend on the inputs out of the network, as the body of a loop.
  graph::Graph take_body(size_t first, std::vector<graph::ValueId> inputs,
                         std::vector<graph::ValueId> outputs);
  // Adds a Scan whose inputs end in `sequences` sequences, and whose last `summed` outputs are sums. Returns
  // its outputs.
  std::vector<graph::ValueId> add_scan(graph::Graph body, std::vector<graph::ValueId> inputs,
                                       size_t sequences, size_t summed, bool reverse);
  // Makes the Scan at this index store a value of its body at each step, and returns the stack.
  graph::ValueId stored_by_scan(size_t index, graph::ValueId value);

  graph::Network network;
  std::map<graph::ValueId, graph::ValueId>
      tape;  // each stack from stored_by_scan, by the value that it stores
  graph::GrowingInference infos;
  std::map<graph::ValueId, Port> ports;  // the inputs that have been declared
  // The scope, profiling range and precision that new nodes get.
  std::string scope;
  Label range;
  std::optional<Precision> precision;
  std::map<Label, Label> backprop_ranges;  // for each forward range, the range of its gradient nodes
};

}  // namespace rondel
