#include "graph/inference.h"

#include <algorithm>
#include <deque>

#include "graph/lowering.h"
#include "rondel/cast.h"

namespace rondel::graph {
namespace {

constexpr int64_t kFewValues = 64;
constexpr size_t kMaxConstraints = 64;
// To pass symbolic sizes through an op that only rearranges values, the op is run on integer tokens. A size's
// token is this number plus the size's index in a list.
constexpr int64_t kFirstToken = std::numeric_limits<int64_t>::min() + (1 << 20);

// The value's shape, if the value is small enough for inference to track its contents.
std::optional<Shape> small_shape(const ValueInfo& info) {
  std::optional<Shape> shape = info.shape ? as_numbers(*info.shape) : std::nullopt;
  const auto is_small = [](int64_t size) { return size <= kFewValues; };
  if (!shape || shape->size() > 4 || !std::ranges::all_of(*shape, is_small)) return {};
  return is_small(plan::product_of(*shape)) ? shape : std::nullopt;
}

Tensor tensor_of(const std::vector<int64_t>& numbers, const Shape& shape) {
  return Tensor::borrow(numbers.data(), shape).clone();
}

}  // namespace

// Runs the shape rules over a graph in order, and keeps the value info of every value.
class Walker {
 public:
  explicit Walker(const Network& network) : infos_(network.values) {
    for (const auto& [id, constant] : network.constants) infos_[id] = value_info_of(constant.tensor);
  }

  ValueInfos walk(const Graph& graph, const ValueInfos& arguments);
  std::optional<ValueInfos> try_walk(const Graph& graph, const ValueInfos& arguments, bool is_certain);
  void note(const Constraint& constraint);

  ValueInfo& info_at(ValueId id) {
    if (id >= std::ssize(infos_)) infos_.resize(id + 1);
    return infos_[id];
  }

  std::vector<Constraint> constraints;
  std::vector<RecurrentNode> recurrent_nodes;
  std::optional<Dim> followed;  // the size of the axis to follow, if any

  ValueInfos take_infos() { return std::move(infos_); }
  void settle(ValueInfo& info);

 private:
  ValueInfos infos_of(const std::vector<ValueId>& ids) const;
  void follow_values(InferenceContext& context);
  void note_recurrence(InferenceContext& context);

  ValueInfos infos_;
  std::deque<Tensor> made_;  // the constants that inference has computed
  int doubts_ = 0;           // how many of the branches and loops around the current node may not run
};

class SymbolicContext : public InferenceContext {
 public:
  SymbolicContext(const Node& of, ValueInfos known, Walker& walker)
      : InferenceContext(of, std::move(known)), walker_(walker) {}

  std::optional<ValueInfos> infer(const Graph& graph, const ValueInfos& arguments) override {
    return walker_.try_walk(graph, arguments, node.graphs.size() == 2 && inputs[0].constant != nullptr);
  }

 private:
  void note(const Dim& a, const char* relation, const Dim& b) override { walker_.note({a, relation, b}); }

  Walker& walker_;
};

void Walker::note(const Constraint& constraint) {
  const auto is_same = [&](const Constraint& other) {
    return other.left == constraint.left && other.right == constraint.right &&
           std::string_view(other.relation) == constraint.relation;
  };
  if (doubts_ > 0 || constraint.left.is_unknown() || constraint.right.is_unknown()) return;
  if (constraints.size() < kMaxConstraints && std::ranges::none_of(constraints, is_same))
    constraints.push_back(constraint);
}

void Walker::note_recurrence(InferenceContext& context) {
  const auto rule = context.node.definition->recurrence;
  const std::optional<Recurrence> recurrence = rule == nullptr ? std::nullopt : rule(context);
  if (recurrence && (!recurrence->steps.is_number() || recurrence->steps == 1))
    recurrent_nodes.push_back({&context.node, *recurrence, doubts_ == 0});
}

ValueInfos Walker::infos_of(const std::vector<ValueId>& ids) const {
  ValueInfos infos;
  infos.reserve(ids.size());
  for (const ValueId id : ids) infos.push_back(id == kAbsent ? ValueInfo() : infos_[id]);
  return infos;
}

// Turns symbolic contents into a constant if they are all numbers.
void Walker::settle(ValueInfo& info) {
  const std::optional<Shape> numbers = info.sizes ? as_numbers(*info.sizes) : std::nullopt;
  if (!numbers) return;
  info.constant = &made_.emplace_back(
      cast(tensor_of(*numbers, *as_numbers(*info.shape)), info.dtype, {}, {.threads = 1}));
  info.sizes.reset();
}

// Computes the contents of small outputs from known inputs, since later shapes may depend on them.
void Walker::follow_values(InferenceContext& context) {
  const Op& op = *context.node.definition;
  const auto is_small = [](const ValueInfo& info) { return small_shape(info).has_value(); };
  if (context.outputs[0].sizes || !std::ranges::all_of(context.outputs, is_small)) return;
  bool is_symbolic = false;
  for (size_t i = 0; i < context.inputs.size(); ++i) {
    const ValueInfo& input = context.inputs[i];
    if (context.has(i) && (!(input.sizes || input.constant != nullptr) || !is_small(input))) return;
    is_symbolic = is_symbolic || input.sizes;
  }
  if (is_symbolic && op.on_sizes != nullptr && context.inputs.size() == 2 &&
      context.outputs[0].shape->size() <= 1) {
    const Dims a = context.sizes(0);
    const Dims b = context.sizes(1);
    Dims& sizes = context.outputs[0].sizes.emplace();
    for (int64_t i = 0; i < product(*context.outputs[0].shape).number().fixed(); ++i)
      sizes.push_back(op.on_sizes(a[i % a.size()], b[i % b.size()]));
    return;
  }

  if (is_symbolic && op.name == "Neg") {
    for (Dim& size : context.outputs[0].sizes.emplace(context.sizes(0))) size = Dim(0) - size;
    return;
  }

  Dims tokens;
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < context.inputs.size(); ++i) {
    const ValueInfo& input = context.inputs[i];
    if (is_symbolic && context.has(i) && (op.moves >> std::min<size_t>(i, 31) & 1U) != 0) {
      if (plan::is_floating(input.dtype)) return;
      std::vector<int64_t> numbers;
      for (const Dim& size : context.sizes(i)) {
        numbers.push_back(kFirstToken + std::ssize(tokens));
        tokens.push_back(size);
      }
      inputs.push_back(tensor_of(numbers, *small_shape(input)));
    } else if (input.sizes) {
      return;
    } else {
      inputs.push_back(context.has(i) ? *input.constant : Tensor());
    }
  }
  const std::optional<std::vector<Tensor>> results = fold(context.node, inputs, 1 << 20);
  for (size_t k = 0; results && k < results->size(); ++k) {
    const Tensor& result = (*results)[k];
    if (!result.defined()) continue;
    if (!is_symbolic) {
      context.outputs[k].constant = &made_.emplace_back(result);
      continue;
    }
    Dims& sizes = context.outputs[k].sizes.emplace();
    for (const int64_t token : plan::numbers_in<int64_t>(result.contiguous()))
      sizes.push_back(tokens[token - kFirstToken]);
  }
}

ValueInfos Walker::walk(const Graph& graph, const ValueInfos& arguments) {
  if (arguments.size() != graph.inputs.size())
    fail("its graph takes ", graph.inputs.size(), " inputs, expected ", arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) infos_[graph.inputs[i]] = arguments[i];
  for (const Node& node : graph.nodes) {
    SymbolicContext context(node, infos_of(node.inputs), *this);
    bool is_known = !node.outputs.empty();
    for (size_t i = 0; i < node.inputs.size(); ++i)
      is_known = is_known && (!context.has(i) || context.inputs[i].shape || !node.graphs.empty());
    try {
      blaming(node, [&] { note_recurrence(context); });
      if (is_known)
        blaming(node, [&] {
          node.definition->infer(context);
          if (node.graphs.empty()) follow_values(context);
        });
    } catch (const Unknown&) {
      context.outputs.assign(context.outputs.size(), {});
    }
    for (ValueInfo& output : context.outputs) settle(output);
    if (followed) follow_axis(context, *followed);
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      if (context.wants(k)) infos_[node.outputs[k]] = std::move(context.outputs[k]);
    }
  }
  return infos_of(graph.outputs);
}

std::optional<ValueInfos> Walker::try_walk(const Graph& graph, const ValueInfos& arguments, bool is_certain) {
  const int doubt = is_certain ? 0 : 1;
  std::optional<ValueInfos> results;
  doubts_ += doubt;
  try {
    results = walk(graph, arguments);
  } catch (const Error&) {
    // Planning reports the error, if the graph is ever entered.
  }
  doubts_ -= doubt;
  return results;
}

Inferred infer_shapes(const Network& network, const ValueInfos& inputs) {
  Walker walker(network);
  ValueInfos outputs = walker.walk(network.graph, inputs);
  ValueInfos values = walker.take_infos();
  for (ValueInfos* const infos : {&outputs, &values}) {
    for (ValueInfo& info : *infos) info = info.without_contents();
  }
  return {std::move(outputs), std::move(values), std::move(walker.constraints),
          std::move(walker.recurrent_nodes)};
}

GrowingInference::GrowingInference() : walker_(std::make_unique<Walker>(Network())) {}
GrowingInference::GrowingInference(const Network& network) : walker_(std::make_unique<Walker>(network)) {}
GrowingInference::~GrowingInference() = default;

void GrowingInference::set(ValueId id, ValueInfo info) {
  walker_->settle(walker_->info_at(id) = std::move(info));
}
const ValueInfo& GrowingInference::operator[](ValueId id) const { return walker_->info_at(id); }

std::vector<Constraint> GrowingInference::add(const Node& node, std::optional<Dim> followed) {
  walker_->followed = std::move(followed);
  for (const ValueId id : node.outputs) id == kAbsent ? void() : set(id, {});
  walker_->walk({{}, {}, {node}}, {});
  walker_->recurrent_nodes.clear();  // they point into that temporary graph
  return std::exchange(walker_->constraints, {});
}

std::optional<Shape> as_numbers(const Dims& sizes) {
  Shape shape;
  for (const Dim& size : sizes) {
    if (!size.is_number()) return {};
    shape.push_back(size.number().fixed());
  }
  return shape;
}

ValueInfo value_info_of(const Port& port) {
  if (!port.shape) return {};
  Dims shape;
  for (const SymbolicSize& size : *port.shape) {
    const auto* const name = std::get_if<std::string>(&size);
    if (name == nullptr) {
      shape.emplace_back(std::get<int64_t>(size));
    } else {
      shape.push_back(
          Dim::named(name->empty() ? port.name + "[" + std::to_string(shape.size()) + "]" : *name));
    }
  }
  return {shape, port.dtype};
}

ValueInfo value_info_of(const Tensor& constant) {
  return {Dims(constant.shape().begin(), constant.shape().end()), constant.dtype(), &constant};
}

}  // namespace rondel::graph
