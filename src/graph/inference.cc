#include "graph/inference.h"

#include <algorithm>
#include <deque>

#include "graph/lowering.h"
#include "rondel/cast.h"

namespace rondel::graph {
namespace {

constexpr int64_t kFewValues = 64;
constexpr size_t kMaxConstraints = 64;
// While sizes pass through an op that only rearranges values, each is stood in for by this plus its position.
constexpr int64_t kFirstToken = std::numeric_limits<int64_t>::min() + (1 << 20);

std::optional<Shape> as_numbers(const Dims& sizes) {
  Shape shape;
  for (const Dim& size : sizes) {
    if (!size.is_number()) return {};
    shape.push_back(size.number());
  }
  return shape;
}

// The shape of a value that is small enough to follow.
std::optional<Shape> small_shape(const Fact& fact) {
  std::optional<Shape> shape = fact.shape ? as_numbers(*fact.shape) : std::nullopt;
  const auto is_small = [](int64_t size) { return size <= kFewValues; };
  if (!shape || shape->size() > 4 || !std::ranges::all_of(*shape, is_small)) return {};
  return is_small(plan::product_of(*shape)) ? shape : std::nullopt;
}

Tensor tensor_of(const std::vector<int64_t>& numbers, const Shape& shape) {
  return Tensor::borrow(numbers.data(), shape).clone();
}

}  // namespace

class Walker {
 public:
  explicit Walker(const Network& network) : facts_(network.values) {
    for (const auto& [id, constant] : network.constants) facts_[id] = fact_of(constant.tensor);
  }

  Facts walk(const Graph& graph, const Facts& arguments);
  std::optional<Facts> try_walk(const Graph& graph, const Facts& arguments, bool is_certain);
  void note(const Constraint& constraint);

  Fact& fact_at(ValueId id) {
    if (id >= std::ssize(facts_)) facts_.resize(id + 1);
    return facts_[id];
  }

  std::vector<Constraint> constraints;

 private:
  Facts facts_of(const std::vector<ValueId>& ids) const;
  void follow_values(Site& site);
  void settle(Fact& fact);

  Facts facts_;
  std::deque<Tensor> made_;
  int doubts_ = 0;  // the branches and loops around the node that may not run
};

class SymbolicSite : public Site {
 public:
  SymbolicSite(const Node& of, Facts known, Walker& walker) : Site(of, std::move(known)), walker_(walker) {}

  std::optional<Facts> infer(const Graph& graph, const Facts& arguments) override {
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

Facts Walker::facts_of(const std::vector<ValueId>& ids) const {
  Facts facts;
  facts.reserve(ids.size());
  for (const ValueId id : ids) facts.push_back(id == kAbsent ? Fact() : facts_[id]);
  return facts;
}

// Sizes that are all numbers are a constant.
void Walker::settle(Fact& fact) {
  const std::optional<Shape> numbers = fact.sizes ? as_numbers(*fact.sizes) : std::nullopt;
  if (!numbers) return;
  fact.constant = &made_.emplace_back(
      cast(tensor_of(*numbers, *as_numbers(*fact.shape)), fact.dtype, {}, {.threads = 1}));
  fact.sizes.reset();
}

void Walker::follow_values(Site& site) {
  const Op& op = *site.node.definition;
  const auto is_small = [](const Fact& fact) { return small_shape(fact).has_value(); };
  if (site.outputs[0].sizes || !std::ranges::all_of(site.outputs, is_small)) return;
  bool is_symbolic = false;
  for (size_t i = 0; i < site.inputs.size(); ++i) {
    const Fact& input = site.inputs[i];
    if (site.has(i) && (!(input.sizes || input.constant != nullptr) || !is_small(input))) return;
    is_symbolic = is_symbolic || input.sizes;
  }
  if (is_symbolic && op.on_sizes != nullptr && site.inputs.size() == 2 &&
      site.outputs[0].shape->size() <= 1) {
    const Dims a = site.sizes(0);
    const Dims b = site.sizes(1);
    Dims& sizes = site.outputs[0].sizes.emplace();
    for (int64_t i = 0; i < product(*site.outputs[0].shape).number(); ++i)
      sizes.push_back(op.on_sizes(a[i % a.size()], b[i % b.size()]));
    return;
  }

  Dims tokens;
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < site.inputs.size(); ++i) {
    const Fact& input = site.inputs[i];
    if (is_symbolic && site.has(i) && (op.moves >> std::min<size_t>(i, 31) & 1U) != 0) {
      if (plan::is_floating(input.dtype)) return;
      std::vector<int64_t> numbers;
      for (const Dim& size : site.sizes(i)) {
        numbers.push_back(kFirstToken + std::ssize(tokens));
        tokens.push_back(size);
      }
      inputs.push_back(tensor_of(numbers, *small_shape(input)));
    } else if (input.sizes) {
      return;
    } else {
      inputs.push_back(site.has(i) ? *input.constant : Tensor());
    }
  }
  const std::optional<std::vector<Tensor>> results = fold(site.node, inputs, 1 << 20);
  for (size_t k = 0; results && k < results->size(); ++k) {
    const Tensor& result = (*results)[k];
    if (!result.defined()) continue;
    if (!is_symbolic) {
      site.outputs[k].constant = &made_.emplace_back(result);
      continue;
    }
    Dims& sizes = site.outputs[k].sizes.emplace();
    for (const int64_t token : plan::numbers_in<int64_t>(result.contiguous()))
      sizes.push_back(tokens[token - kFirstToken]);
  }
}

Facts Walker::walk(const Graph& graph, const Facts& arguments) {
  if (arguments.size() != graph.inputs.size())
    fail("its graph takes ", graph.inputs.size(), " inputs, expected ", arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) facts_[graph.inputs[i]] = arguments[i];
  for (const Node& node : graph.nodes) {
    SymbolicSite site(node, facts_of(node.inputs), *this);
    bool is_known = !node.outputs.empty();
    for (size_t i = 0; i < node.inputs.size(); ++i)
      is_known = is_known && (!site.has(i) || site.inputs[i].shape || !node.graphs.empty());
    try {
      if (is_known)
        blaming(node, [&] {
          node.definition->infer(site);
          if (node.graphs.empty()) follow_values(site);
        });
    } catch (const Unknown&) {
      site.outputs.assign(site.outputs.size(), {});
    }
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      settle(site.outputs[k]);
      if (site.wants(k)) facts_[node.outputs[k]] = std::move(site.outputs[k]);
    }
  }
  return facts_of(graph.outputs);
}

std::optional<Facts> Walker::try_walk(const Graph& graph, const Facts& arguments, bool is_certain) {
  const int doubt = is_certain ? 0 : 1;
  std::optional<Facts> results;
  doubts_ += doubt;
  try {
    results = walk(graph, arguments);
  } catch (const Error&) {
    // Planning reports it, if the graph is ever entered.
  }
  doubts_ -= doubt;
  return results;
}

Inferred infer_shapes(const Network& network, const Facts& inputs) {
  Walker walker(network);
  Facts outputs = walker.walk(network.graph, inputs);
  for (Fact& fact : outputs) fact = {fact.shape, fact.dtype};
  return {std::move(outputs), std::move(walker.constraints)};
}

GrowingInference::GrowingInference() : walker_(std::make_unique<Walker>(Network())) {}
GrowingInference::~GrowingInference() = default;

void GrowingInference::set(ValueId id, Fact fact) { walker_->fact_at(id) = std::move(fact); }
const Fact& GrowingInference::operator[](ValueId id) const { return walker_->fact_at(id); }

void GrowingInference::add(const Node& node) {
  for (const ValueId id : node.outputs) id == kAbsent ? void() : set(id, {});
  walker_->walk({{}, {}, {node}}, {});
}

Fact fact_of(const Port& port) {
  if (!port.shape) return {};
  Dims shape;
  for (const SymbolicSize& size : *port.shape) {
    const auto* const name = std::get_if<std::string>(&size);
    shape.push_back(
        name == nullptr
            ? Dim(std::get<int64_t>(size))
            : Dim::named(name->empty() ? port.name + "[" + std::to_string(shape.size()) + "]" : *name));
  }
  return {shape, port.dtype};
}

Fact fact_of(const Tensor& constant) {
  return {Dims(constant.shape().begin(), constant.shape().end()), constant.dtype(), &constant};
}

}  // namespace rondel::graph
