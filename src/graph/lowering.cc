#include "graph/lowering.h"

#include <algorithm>

#include "threading/cancellation.h"

namespace rondel::graph {
namespace {

// Thrown by a node whose control flow the runtime must run. An enclosing node replaces it with its own.
struct Suspension : plan::NeedsRun {
  ControlFlow flow;
  plan::Values arguments;
};

ValueInfos value_infos_of(const plan::Values& values) {
  ValueInfos infos;
  infos.reserve(values.size());
  for (const plan::Value& x : values) infos.push_back({Dims(x.shape.begin(), x.shape.end()), x.dtype});
  return infos;
}

bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

// Whether the node gets its half-precision inputs as float32. An op that only moves values takes them as they
// are, so that a Gather does not convert its whole table, unless they meet values that are float32 already.
bool needs_float32(const Node& node, const plan::Values& inputs) {
  if (std::ranges::none_of(inputs, is_half, &plan::Value::dtype) || node.definition->reads_half) return false;
  return node.definition->moves == 0 || std::ranges::count_if(inputs, [](const plan::Value& x) {
                                          return x && x.dtype == DType::float32;
                                        }) > 0;
}

// A copy of a constant that is made in each run.
plan::Value as_varying(const plan::Value& x) {
  plan::Value copy = x.builder().allocate_varying(x.spec());
  plan::copy_into(copy, x);
  return copy;
}

plan::Values with_half_as_float32(plan::Values values) {
  for (plan::Value& x : values) {
    if (is_half(x.dtype)) x = plan::cast_to(x, DType::float32);
  }
  return values;
}

}  // namespace

LoweringContext::LoweringContext(const Node& of, plan::Values arguments, plan::Builder& in, Lowerer* lowerer)
    : InferenceContext(of, value_infos_of(arguments)),
      builder(in),
      given(std::move(arguments)),
      lowerer_(lowerer) {}

const plan::Value& LoweringContext::operator[](size_t input) const {
  static const plan::Value absent;
  return input < given.size() ? given[input] : absent;
}

plan::Sizes LoweringContext::output_shape(size_t output) const {
  plan::Sizes shape;
  for (const Dim& size : *outputs[output].shape) shape.push_back(settled(size.number()));
  return shape;
}

plan::Values LoweringContext::lower(const Graph& graph, const plan::Values& arguments) {
  // So that both branches of an If, and all trips of a loop, agree on the dtypes.
  return with_half_as_float32(lowerer_->lower(graph, arguments));
}

plan::Values LoweringContext::control(const ControlFlow& flow, const plan::Values& arguments,
                                      const std::function<plan::Values()>& in_plan) {
  if (lowerer_->resumed_ == &node) {
    plan::Values results;
    for (int64_t k = 0; k < static_cast<int64_t>(flow.results); ++k)
      results.push_back(lowerer_->input({true, k}, *lowerer_->examples_({true, k})));
    return results;
  }
  try {
    return in_plan();
  } catch (const plan::NeedsRun&) {
    throw Suspension{{}, flow, arguments};
  }
}

plan::Values LoweringContext::run() {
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
    if (agrees && outputs[k].shape) results[k].shape = output_shape(k);
  }
  return results;
}

plan::Values Lowerer::values_of(const std::vector<ValueId>& ids) {
  plan::Values values;
  values.reserve(ids.size());
  for (const ValueId id : ids) {
    if (id != kAbsent && !values_[id]) values_[id] = builder_.constant(network_.constants.at(id).tensor, id);
    values.push_back(id == kAbsent ? plan::Value() : values_[id]);
  }
  return values;
}

void Lowerer::lower(const Node& node) {
  const plan::Origin* const outer = builder_.enter(&node);
  builder_.precision = node.definition->weights == nullptr
                           ? Precision::ieee
                           : precision_.forced.value_or(node.precision.value_or(precision_.inherited));
  blaming(node, [&] {
    plan::Values inputs = values_of(node.inputs);
    for (size_t k = 0; builder_.precision != Precision::ieee && k < inputs.size(); ++k) {
      // Only weights are rounded. A value that is constant in this plan alone must be treated as in any
      // other.
      if (inputs[k] && !inputs[k].buffer->varies && !index_[node.inputs[k]].is_constant)
        inputs[k] = as_varying(inputs[k]);
    }
    if (needs_float32(node, inputs)) inputs = with_half_as_float32(std::move(inputs));
    plan::Values results = LoweringContext(node, std::move(inputs), builder_, this).run();
    for (size_t k = 0; k < results.size(); ++k) {
      if (node.outputs[k] != kAbsent) values_[node.outputs[k]] = std::move(results[k]);
    }
  });
  builder_.enter(outer);
  poll_cancellation();
  throw_if_cancelled();
}

plan::Values Lowerer::lower(const Graph& graph, const plan::Values& arguments) {
  if (arguments.size() != graph.inputs.size())
    fail("its graph takes ", graph.inputs.size(), " inputs, expected ", arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) values_[graph.inputs[i]] = arguments[i];
  for (const Node& node : graph.nodes) lower(node);
  return values_of(graph.outputs);
}

plan::Value Lowerer::input(Source source, const TensorView& example) {
  ports.inputs.push_back(source);
  // The sizes that were inferred as numbers are fixed, if this example has them.
  const std::optional<Shape> none;
  const std::optional<Shape>& inferred = source.is_result ? none : index_[source.index].shape;
  return builder_.input(example, inferred ? *inferred : Shape());
}

void Lowerer::fetch(std::vector<ValueId> ids) {
  std::map<int64_t, const Node*> makers;
  while (!ids.empty()) {
    const ValueId id = ids.back();
    ids.pop_back();
    if (id == kAbsent || values_[id] || index_[id].graph == nullptr) continue;
    if (const TensorView* const example = examples_({false, id})) {
      values_[id] = input({false, id}, *example);
    } else if (const Node* const maker = index_[id].maker; makers.emplace(index_[id].order, maker).second) {
      ids.insert(ids.end(), maker->inputs.begin(), maker->inputs.end());
    }
  }
  for (const auto& [order, maker] : makers) lower(*maker);
}

// Ends the stage before a node, and returns the values that it must save for later stages.
plan::Values Lowerer::end_before(const Stage& stage, size_t node, bool resumes) {
  builder_.enter(nullptr);
  ports.next = {stage.graph, node, resumes};
  for (const Node& maker : std::span(stage.graph->nodes).subspan(stage.first, node - stage.first)) {
    for (const ValueId id : maker.outputs) {
      if (id == kAbsent || index_[id].last_read < static_cast<int64_t>(node)) continue;
      if (!index_[id].is_constant || !values_[id].is_constant()) ports.saved.push_back(id);
    }
  }
  return values_of(ports.saved);
}

plan::Values Lowerer::lower_stage(const Stage& stage, std::span<const Port> outputs) {
  const Graph& graph = *stage.graph;
  const bool is_top_level = &graph == &network_.graph;
  // The first stage takes exactly the model's inputs.
  if (stage == Stage{&network_.graph}) fetch({graph.inputs.rbegin(), graph.inputs.rend()});
  if (stage.resumes) resumed_ = &graph.nodes[stage.first];
  for (size_t i = stage.first; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    fetch(node.inputs);
    if (!node.graphs.empty() && &node != resumed_) fetch(reads_of(node));
    try {
      lower(node);
    } catch (const Suspension& suspension) {
      plan::Values results = end_before(stage, i, true);
      results.insert(results.end(), suspension.arguments.begin(), suspension.arguments.end());
      ports.flow = suspension.flow;
      return results;
    } catch (const plan::NeedsRun&) {
      if (i == stage.first) fail(describe(node), ": its sizes depend on too many values");
      return end_before(stage, i, false);
    }
  }
  fetch(graph.outputs);
  plan::Values results = values_of(graph.outputs);
  if (!is_top_level) return with_half_as_float32(std::move(results));
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].dtype == DType::float32 && is_half(outputs[k].dtype))
      results[k] = plan::cast_to(results[k], outputs[k].dtype);
  }
  return results;
}

std::optional<std::vector<Tensor>> fold(const Node& node, const std::vector<Tensor>& inputs,
                                        int64_t memory_limit) {
  if (node.definition->is_costly || !node.graphs.empty()) return {};
  try {
    plan::Builder builder({memory_limit});
    plan::Values arguments;
    for (const Tensor& input : inputs)
      arguments.push_back(input.defined() ? builder.constant(input) : plan::Value());
    if (needs_float32(node, arguments)) return {};  // a constant would have to round the result
    std::vector<Tensor> results;
    for (const plan::Value& x : LoweringContext(node, arguments, builder, nullptr).run()) {
      const auto source = std::ranges::find(arguments, x.buffer, &plan::Value::buffer);
      if (!x || source == arguments.end() || x.numel() == 0) {
        results.push_back(x ? builder.known(x).clone() : Tensor());
      } else {
        const Tensor& whole = inputs[source - arguments.begin()];
        results.emplace_back(whole.storage(), fixed(x.shape), x.dtype, fixed(x.strides),
                             whole.offset() + x.offset.fixed());
      }
    }
    return results;
  } catch (const Error&) {
    return {};
  } catch (const plan::NeedsRun&) {
    return {};
  }
}

}  // namespace rondel::graph
