// NetworkBuilder adds nodes, constants and inputs to a network, for the library's own passes and readers. It
// checks nothing: graph::validate and shape inference do that afterwards.
#pragma once

#include "graph/graph.h"

namespace rondel::ops {

class NetworkBuilder {
 public:
  using ValueId = graph::ValueId;
  using ValueIds = std::vector<ValueId>;

  // A number for a new value. Throws past the limit.
  ValueId new_value();
  ValueId input(Port port);
  void output(std::string name, ValueId value);

  ValueId constant(Tensor tensor, std::string name = {});
  ValueId number(float value) { return constant(Tensor::borrow(&value, {}).clone()); }
  // An int64 vector.
  ValueId integers(const std::vector<int64_t>& values);

  // Adds a node with `origin`, and returns its first output.
  ValueId operator()(const graph::Op& op, ValueIds inputs, Attributes attributes = {});
  ValueId operator()(std::string_view op, ValueIds inputs, Attributes attributes = {});

  graph::Network network;
  plan::Origin origin;  // the name and the scope of the nodes that are added next
};

}  // namespace rondel::ops
