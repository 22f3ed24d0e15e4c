#include "graph/lowering.h"

#include <algorithm>

namespace rondel::graph {
namespace {

Facts facts_of(const plan::Values& values) {
  Facts facts;
  facts.reserve(values.size());
  for (const plan::Value& x : values) facts.push_back({Dims(x.shape.begin(), x.shape.end()), x.dtype});
  return facts;
}

}  // namespace

Lowering::Lowering(const Node& of, plan::Values arguments, plan::Builder& in, Lowerer* lowerer)
    : Site(of, facts_of(arguments)), builder(in), given(std::move(arguments)), lowerer_(lowerer) {}

const plan::Value& Lowering::operator[](size_t input) const {
  static const plan::Value absent;
  return input < given.size() ? given[input] : absent;
}

Shape Lowering::output_shape(size_t output) const {
  Shape shape;
  for (const Dim& size : *outputs[output].shape) shape.push_back(size.number());
  return shape;
}

plan::Values Lowering::lower(const Graph& graph, const plan::Values& arguments) {
  return lowerer_->lower(graph, arguments);
}

plan::Values Lowering::run() {
  if (outputs.empty()) return {};
  if (node.graphs.empty()) node.definition->infer(*this);
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].shape) builder.checked_nbytes(outputs[k].dtype, output_shape(k));
  }
  plan::Values results = node.definition->lower(*this);
  results.resize(outputs.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    const bool agrees = results[k] && (!outputs[k].shape ||
                                       results[k].spec() == plan::Spec{outputs[k].dtype, output_shape(k)});
    if (wants(k) && !agrees) fail("output ", k, " cannot be made from these inputs");
  }
  return results;
}

plan::Value Lowerer::value(ValueId id) {
  if (id == kAbsent) return {};
  if (!values_[id]) values_[id] = builder_.constant(network_.constants.at(id).tensor, id);
  return values_[id];
}

plan::Values Lowerer::lower(const Graph& graph, const plan::Values& arguments) {
  if (arguments.size() != graph.inputs.size())
    fail("its graph takes ", graph.inputs.size(), " inputs, expected ", arguments.size());
  const auto values_of = [&](const std::vector<ValueId>& ids) {
    plan::Values values;
    values.reserve(ids.size());
    for (const ValueId id : ids) values.push_back(value(id));
    return values;
  };
  for (size_t i = 0; i < arguments.size(); ++i) values_[graph.inputs[i]] = arguments[i];
  for (const Node& node : graph.nodes) {
    const plan::Origin* const outer = builder_.enter(&node);
    builder_.precision = node.definition->weights == nullptr
                             ? Precision::ieee
                             : precision_.forced.value_or(node.precision.value_or(precision_.inherited));
    blaming(node, [&] {
      plan::Values results = Lowering(node, values_of(node.inputs), builder_, this).run();
      for (size_t k = 0; k < results.size(); ++k) {
        if (node.outputs[k] != kAbsent) values_[node.outputs[k]] = std::move(results[k]);
      }
    });
    builder_.enter(outer);
  }
  return values_of(graph.outputs);
}

std::optional<std::vector<Tensor>> fold(const Node& node, const std::vector<Tensor>& inputs,
                                        int64_t memory_limit) {
  if (node.definition->is_costly || !node.graphs.empty()) return {};
  try {
    plan::Builder builder({memory_limit});
    plan::Values arguments;
    for (const Tensor& input : inputs)
      arguments.push_back(input.defined() ? builder.constant(input) : plan::Value());
    std::vector<Tensor> results;
    for (const plan::Value& x : Lowering(node, arguments, builder, nullptr).run()) {
      const auto source = std::ranges::find(arguments, x.buffer, &plan::Value::buffer);
      if (!x || source == arguments.end() || x.numel() == 0) {
        results.push_back(x ? builder.known(x).clone() : Tensor());
      } else {
        const Tensor& whole = inputs[source - arguments.begin()];
        results.emplace_back(whole.storage(), x.shape, x.dtype, x.strides, whole.offset() + x.offset);
      }
    }
    return results;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace rondel::graph
