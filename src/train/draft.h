// The inside of a GraphBuilder.
#pragma once

#include "base/restore.h"
#include "graph/inference.h"
#include "rondel/graph.h"

namespace rondel {

struct GraphDraft : std::enable_shared_from_this<GraphDraft> {
  using Label = std::shared_ptr<const plan::RangeLabel>;

  static GraphDraft& of(const GraphBuilder& graph) { return *graph.draft_; }

  Term term(graph::ValueId id);
  // kAbsent for a term that is left out. Throws if it is of another graph.
  graph::ValueId id_of(const Term& term) const;
  std::vector<graph::ValueId> ids_of(const Terms& terms) const;
  graph::ValueId new_value();
  // Checks the node, and names it if it has no name.
  void append(graph::Node node);

  graph::Network network;
  graph::GrowingInference facts;
  std::map<graph::ValueId, Port> ports;
  std::string scope;
  Label range;
  std::optional<Precision> precision;
  std::map<Label, Label> backprop_ranges;
};

}  // namespace rondel
