#include <algorithm>

#include "backend/precision.h"
#include "graph/passes.h"
#include "ops/table.h"
#include "rondel/cast.h"
#include "rondel/internal/arguments.h"
#include "runtime/model_data.h"
#include "train/builder_state.h"

namespace rondel {
namespace {

Port port_of(const GraphBuilderState& state, const std::string& name, graph::ValueId id) {
  Port port = state.ports.contains(id) ? state.ports.at(id) : described({}, state.infos[id]);
  port.name = name;
  return port;
}

Term combined(const char* op, const TermOrNumber& a, const TermOrNumber& b) {
  const Term& known = a.term.defined() ? a.term : b.term;
  const auto as_term = [&](const TermOrNumber& x) {
    return x.term.defined() ? x.term : known.graph().number(x.number, known.dtype());
  };
  return apply_op(op, {as_term(a), as_term(b)});
}

}  // namespace

Term GraphBuilderState::term(graph::ValueId id) {
  Term made;
  if (id != graph::kAbsent) made.graph_ = shared_from_this();
  made.id_ = id;
  return made;
}

graph::ValueId GraphBuilderState::id_of(const Term& term) const {
  if (term.defined() && term.graph_.get() != this) fail("a term is of another graph");
  return term.id_;
}

std::vector<graph::ValueId> GraphBuilderState::ids_of(const Terms& terms) const {
  std::vector<graph::ValueId> ids;
  ids.reserve(terms.size());
  for (const Term& each : terms) ids.push_back(id_of(each));
  return ids;
}

graph::ValueId GraphBuilderState::new_value() {
  const graph::ValueId id = graph::add_value(network);
  infos.set(id, {});
  return id;
}

void GraphBuilderState::append(graph::Node node) {
  node.op = node.definition->name;
  node.name = node.scope;
  blaming(node, [&] { check_signature(node); });
  infos.add(node);
  network.graph.nodes.push_back(std::move(node));
}

GraphBuilder Term::graph() const {
  if (!defined()) fail("a term is missing");
  return GraphBuilder(graph_);
}

DType Term::dtype() const {
  shape();
  return graph_->infos[id_].dtype;
}

std::vector<SymbolicSize> Term::shape() const {
  const Port port = described({}, GraphBuilderState::of(graph()).infos[id_]);
  if (!port.shape) fail("the term's shape depends on the data");
  return *port.shape;
}

int64_t Term::size(int64_t axis) const {
  const SymbolicSize size = shape()[graph::checked_axis(axis, rank())];
  if (size.index() != 0) fail("axis ", axis, " of ", type_of({"", dtype(), shape()}), " has no fixed size");
  return std::get<0>(size);
}

GraphBuilder::GraphBuilder() : state_(std::make_shared<GraphBuilderState>()) {}

Term GraphBuilder::input(const Port& port) const {
  if (!graph::is_supported(port.dtype))
    fail("input ", excerpt(port.name), " is ", to_string(port.dtype), ", which graphs do not have");
  const graph::ValueId id = state_->new_value();
  state_->infos.set(id, graph::value_info_of(state_->ports[id] = port));
  return state_->term(id);
}

Term GraphBuilder::constant(const Tensor& tensor, std::string name) const {
  if (!tensor.defined() || tensor.device() != kCpu || !graph::is_supported(tensor.dtype()))
    fail("the constant ", excerpt(name), " is not a tensor of plain numbers on the cpu");
  const graph::ValueId id = state_->new_value();
  state_->infos.set(
      id, graph::value_info_of((state_->network.constants[id] = {std::move(name), tensor.clone()}).tensor));
  return state_->term(id);
}

Term GraphBuilder::number(double value, DType dtype) const {
  return constant(cast(Tensor::borrow(&value, {}), dtype, {}, {.threads = 1}));
}

Term GraphBuilder::integers(const std::vector<int64_t>& values) const {
  return constant(Tensor::borrow(values.data(), {std::ssize(values)}));
}

Terms GraphBuilder::add(std::string_view op, const Terms& inputs, const Attributes& attributes,
                        int64_t outputs) const {
  graph::Node node{{{}, {}, state_->scope, state_->range},
                   ops::find_op(op),
                   state_->ids_of(inputs),
                   {},
                   attributes,
                   {},
                   {},
                   state_->precision};
  if (node.definition == nullptr) fail("there is no op ", excerpt(op));
  if (outputs < 1 || outputs > node.definition->outputs)
    fail(op, ": ", outputs, " outputs are asked for, expected 1 to ", node.definition->outputs);
  while (std::ssize(node.outputs) < std::max(outputs, node.definition->tape + 1))
    node.outputs.push_back(state_->new_value());
  Terms results;
  for (int64_t k = 0; k < outputs; ++k) results.push_back(state_->term(node.outputs[k]));
  state_->append(std::move(node));
  return results;
}

void GraphBuilder::in_scope(std::string_view name, const std::function<void()>& body) const {
  const Restore<std::string> scope{state_->scope};
  state_->scope.append(state_->scope.empty() || name.empty() ? "" : "/").append(name);
  body();
}

void GraphBuilder::in_precision(Precision precision, const std::function<void()>& body) const {
  const Restore<std::optional<Precision>> outer{state_->precision};
  state_->precision = checked_on(kCpu, precision);
  body();
}

void GraphBuilder::in_range(std::string_view name, int forward_color, int backprop_color,
                            const std::function<void()>& body) const {
  const Restore<GraphBuilderState::Label> outer{state_->range};
  state_->range = plan::make_label(std::string(name) + " forward", forward_color, outer.before);
  state_->backprop_ranges[state_->range] = plan::make_label(std::string(name) + " backprop", backprop_color,
                                                            state_->backprop_ranges[outer.before]);
  body();
}

Model GraphBuilder::model(const NamedTerms& inputs, const NamedTerms& outputs,
                          const ModelOptions& options) const {
  graph::Network network = state_->network;
  std::vector<bool> is_input(network.values);
  const auto list = [&](const NamedTerms& terms, std::vector<graph::ValueId>& ids, std::vector<Port>& ports) {
    for (const auto& [name, term] : terms) {
      if (!term.defined()) fail("the term for ", excerpt(name), " is missing");
      ports.push_back(port_of(*state_, name, ids.emplace_back(state_->id_of(term))));
    }
  };
  list(inputs, network.graph.inputs, network.inputs);
  list(outputs, network.graph.outputs, network.outputs);
  for (const graph::ValueId id : network.graph.inputs) {
    is_input[id] = true;
    network.constants.erase(id);
  }
  for (graph::Node& node : network.graph.nodes) {
    for (graph::ValueId& id : node.outputs) id = id != graph::kAbsent && is_input[id] ? graph::kAbsent : id;
  }
  for (const auto& [id, port] : state_->ports) {
    if (!is_input[id]) network.graph.inputs.push_back(id);
  }
  graph::drop_unneeded(network);
  // The nodes that remain must not read an input that was not listed.
  const auto check = [&](const std::vector<graph::ValueId>& ids) {
    for (const graph::ValueId id : ids) {
      if (id >= std::ssize(inputs) && id < std::ssize(network.graph.inputs))
        fail("the outputs need an input that is not among the ", inputs.size(), " listed");
    }
  };
  for (const graph::Node& node : network.graph.nodes) check(reads_of(node));
  check(network.graph.outputs);
  network.graph.inputs.resize(inputs.size());
  graph::validate(network);
  graph::simplify(network, ops::find_op);
  return ModelData::make(std::move(network), options, std::make_shared<plan::WeightCache>());
}

Term apply_op(std::string_view op, const Terms& inputs, const Attributes& attributes) {
  const auto known = std::ranges::find_if(inputs, &Term::defined);
  if (known == inputs.end()) fail(excerpt(op), " is given no term");
  return known->graph().add(op, inputs, attributes)[0];
}

Term operator+(const TermOrNumber& a, const TermOrNumber& b) { return combined("Add", a, b); }
Term operator-(const TermOrNumber& a, const TermOrNumber& b) { return combined("Sub", a, b); }
Term operator*(const TermOrNumber& a, const TermOrNumber& b) { return combined("Mul", a, b); }
Term operator/(const TermOrNumber& a, const TermOrNumber& b) { return combined("Div", a, b); }
Term operator-(const Term& x) { return apply_op("Neg", {x}); }

}  // namespace rondel
