#include "ops/network_builder.h"

#include "graph/op.h"
#include "ops/table.h"

namespace rondel::ops {

graph::ValueId NetworkBuilder::new_value() { return graph::add_value(network); }

graph::ValueId NetworkBuilder::input(Port port) {
  network.inputs.push_back(std::move(port));
  return network.graph.inputs.emplace_back(new_value());
}

void NetworkBuilder::output(std::string name, ValueId value) {
  network.outputs.push_back({std::move(name)});
  network.graph.outputs.push_back(value);
}

graph::ValueId NetworkBuilder::constant(Tensor tensor, std::string name) {
  const ValueId id = new_value();
  network.constants[id] = {std::move(name), std::move(tensor)};
  return id;
}

graph::ValueId NetworkBuilder::integers(const std::vector<int64_t>& values) {
  return constant(Tensor::borrow(values.data(), {std::ssize(values)}).clone());
}

graph::ValueId NetworkBuilder::operator()(const graph::Op& op, ValueIds inputs, Attributes attributes) {
  graph::Node node{origin, &op, std::move(inputs), {new_value()}, std::move(attributes), {}, {}};
  node.op = op.name;
  return network.graph.nodes.emplace_back(std::move(node)).outputs[0];
}

graph::ValueId NetworkBuilder::operator()(std::string_view op, ValueIds inputs, Attributes attributes) {
  return (*this)(*find_op(op), std::move(inputs), std::move(attributes));
}

}  // namespace rondel::ops
