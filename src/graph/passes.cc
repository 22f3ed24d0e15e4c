#include "graph/passes.h"

#include <algorithm>

#include "base/checksum.h"
#include "graph/lowering.h"

namespace rondel::graph {
namespace {

template <class Visitor>
void for_each_graph(Graph& graph, const Visitor& visit) {
  visit(graph);
  for (Node& node : graph.nodes) {
    for (Graph& nested : node.graphs) for_each_graph(nested, visit);
  }
}

class Folder {
 public:
  explicit Folder(Network& network) : network_(network), reads_(network.values) {
    for (const auto& [id, constant] : network.constants) budget_ += 8 * constant.tensor.nbytes();
    for_each_graph(network.graph, [&](Graph& graph) {
      for (const ValueId id : graph.outputs) ++reads_[id];
      for (const Node& node : graph.nodes) {
        for (const ValueId id : node.inputs) id == kAbsent ? 0 : ++reads_[id];
      }
    });
  }

  void fold_in(Graph& graph) {
    std::vector<Node> kept;
    std::map<ValueId, size_t> convolutions;
    for (Node& node : graph.nodes) {
      for (Graph& nested : node.graphs) fold_in(nested);
      if (fold_constants(node)) continue;
      const auto convolution =
          node.op == "BatchNormalization" ? convolutions.find(node.inputs[0]) : convolutions.end();
      if (convolution != convolutions.end() && fold_batch_norm(kept[convolution->second], node)) continue;
      if ((node.op == "Conv" || node.op == "ConvTranspose") && !node.outputs.empty())
        convolutions[node.outputs[0]] = kept.size();
      kept.push_back(std::move(node));
    }
    graph.nodes = std::move(kept);
  }

 private:
  // Empty unless all are constants that the budget covers. Also gives the memory that folding them may take.
  std::optional<std::pair<std::vector<Tensor>, int64_t>> constants(std::span<const ValueId> ids) {
    std::vector<Tensor> tensors;
    int64_t nbytes = 0;
    for (const ValueId id : ids) {
      const auto found = network_.constants.find(id);
      if (id != kAbsent && found == network_.constants.end()) return {};
      nbytes += tensors.emplace_back(id == kAbsent ? Tensor() : found->second.tensor).nbytes();
    }
    if (nbytes > budget_) return {};
    budget_ -= nbytes;
    return {{tensors, 8 * nbytes + (1 << 20)}};
  }

  bool fold_constants(const Node& node) {
    const auto inputs = node.definition->is_costly ? std::nullopt : constants(node.inputs);
    const auto results = inputs ? fold(node, inputs->first, inputs->second) : std::nullopt;
    for (size_t k = 0; results && k < results->size(); ++k) {
      if (node.outputs[k] == kAbsent) continue;
      network_.constants[node.outputs[k]] = {node.name, (*results)[k]};
      budget_ -= (*results)[k].nbytes();
    }
    return results.has_value();
  }

  // The norm itself is applied to the weights, with no mean and no shift, and to the bias.
  bool fold_batch_norm(Node& convolution, const Node& norm) {
    if (reads_[norm.inputs[0]] != 1 || norm.outputs.size() != 1 || network_.values + 2 > kMaxValues)
      return false;
    const auto filters = constants(std::span(convolution.inputs).subspan(1));
    const auto statistics = constants(std::span(norm.inputs).subspan(1));
    if (!filters || !statistics) return false;
    try {
      using namespace plan;
      const Site site(convolution, {});
      Builder builder({filters->second + statistics->second});
      const Value weights = builder.constant(filters->first[0]);
      const int64_t groups = convolution.op == "Conv" ? 1 : site.integer("group", 1);
      if (weights.rank() < 3 || weights.numel() == 0 || groups < 1 || weights.shape[0] % groups != 0)
        return false;
      if (Site(norm, {}).integer("training_mode", 0) != 0) return false;
      const auto normalized = [&](const Value& x, bool shifts) {
        Values arguments{x};
        for (const Tensor& tensor : statistics->first) arguments.push_back(builder.constant(tensor));
        for (const size_t k : {2, 3})
          arguments[k] = shifts ? arguments[k] : filled(builder, 0, arguments[k].spec());
        return Lowering(norm, arguments, builder, nullptr).run()[0];
      };
      // Either way the outputs become the second axis.
      const int64_t inputs = convolution.op == "Conv" ? 1 : weights.shape[0] / groups;
      const int64_t outputs = convolution.op == "Conv" ? weights.shape[0] : weights.shape[1];
      const int64_t rest = weights.numel() / (groups * inputs * outputs);
      const Value by_output =
          reshaped(permuted(reshaped(weights, {groups, inputs, outputs, rest}), {1, 0, 2, 3}),
                   {inputs, groups * outputs, rest});
      const Value scaled =
          permuted(reshaped(normalized(by_output, false), {inputs, groups, outputs, rest}), {1, 0, 2, 3});
      const Value bias = site.has(2) ? builder.constant(filters->first[1])
                                     : filled(builder, 0, {weights.dtype, {groups * outputs}});
      const Tensor made[] = {builder.known(reshaped(scaled, weights.shape)).clone(),
                             builder.known(selected(normalized(unsqueezed(bias, 0), true), 0, 0)).clone()};
      convolution.inputs.resize(1);
      for (const Tensor& tensor : made) {
        network_.constants[network_.values] = {convolution.name + (&tensor == made ? ".weight" : ".bias"),
                                               tensor};
        convolution.inputs.push_back(network_.values++);
      }
    } catch (const Error&) {
      return false;  // the check of shapes reports it
    }
    convolution.outputs = norm.outputs;
    return true;
  }

  Network& network_;
  std::vector<int> reads_;
  int64_t budget_ = int64_t{64} << 20;  // bytes that folding may still read and write
};

// Exporters that lack HardSwish spell it x * clip(x + 3, 0, 6) / 6.
void join_hard_swishes(Graph& graph, const Network& network, const Op& hard_swish) {
  std::map<ValueId, const Node*> makers;
  const auto is_number = [&](ValueId id, float number) {
    const auto found = network.constants.find(id);
    const Tensor* const tensor = found == network.constants.end() ? nullptr : &found->second.tensor;
    return tensor != nullptr && tensor->numel() == 1 && tensor->shape().size() <= 1 &&
           tensor->dtype() == DType::float32 && *tensor->data() == number;
  };
  const auto made_by = [&](ValueId id, std::string_view op) {
    return makers.contains(id) && makers[id]->op == op ? makers[id] : nullptr;
  };
  for (Node& node : graph.nodes) {
    if (!node.outputs.empty()) makers[node.outputs[0]] = &node;
    const Node* const product =
        node.op == "Div" && is_number(node.inputs[1], 6) ? made_by(node.inputs[0], "Mul") : nullptr;
    const Node* const clip = product == nullptr ? nullptr : made_by(product->inputs[1], "Clip");
    const bool clips = clip != nullptr && clip->inputs.size() == 3 && is_number(clip->inputs[1], 0) &&
                       is_number(clip->inputs[2], 6);
    const Node* const sum = clips ? made_by(clip->inputs[0], "Add") : nullptr;
    // A convolution's output has axes, so that the constants can add none.
    if (sum == nullptr || sum->inputs[0] != product->inputs[0] || !is_number(sum->inputs[1], 3) ||
        made_by(sum->inputs[0], "Conv") == nullptr)
      continue;
    node.op = hard_swish.name;
    node.definition = &hard_swish;
    node.inputs = {sum->inputs[0]};
  }
}

void drop_unneeded(Graph& graph, std::vector<bool>& is_needed) {
  const auto need = [&](ValueId id) { id == kAbsent ? void() : void(is_needed[id] = true); };
  std::ranges::for_each(graph.outputs, need);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return id != kAbsent && is_needed[id]; }))
      continue;
    for (ValueId& id : node->outputs) id = id != kAbsent && is_needed[id] ? id : kAbsent;
    std::ranges::for_each(node->inputs, need);
    for (Graph& nested : node->graphs) drop_unneeded(nested, is_needed);
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

// Reads of an Identity's output, or of a constant that equals an earlier one, go to the original.
void skip_copies(Network& network) {
  std::vector<ValueId> originals = plan::first_axes(network.values);
  std::map<std::string, ValueId> by_digest;
  for (const auto& [id, constant] : network.constants) {
    const Tensor& tensor = constant.tensor;
    if (!tensor.is_contiguous() || tensor.nbytes() != tensor.storage().nbytes()) continue;
    const std::string digest = bracketed(tensor.shape()).append(to_string(tensor.dtype())) +
                               checksum(tensor.raw_data(), tensor.nbytes());
    const ValueId first = by_digest.emplace(digest, id).first->second;
    if (std::equal(tensor.raw_data(), tensor.raw_data() + tensor.nbytes(),
                   network.constants[first].tensor.raw_data()))
      originals[id] = first;
  }
  const auto redirect = [&](std::vector<ValueId>& ids) {
    for (ValueId& id : ids) id = id == kAbsent ? id : originals[id];
  };
  for_each_graph(network.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      redirect(node.inputs);
      if (node.op == "Identity" && !node.outputs.empty() && node.outputs[0] != kAbsent)
        originals[node.outputs[0]] = node.inputs[0];
    }
    redirect(graph.outputs);
  });
}

// Numbers the values in the order of their first mention, and drops the constants that have none.
void renumber(Network& network) {
  std::vector<ValueId> numbers(std::exchange(network.values, 0), kAbsent);
  const auto rename = [&](std::vector<ValueId>& ids) {
    for (ValueId& id : ids) {
      if (id == kAbsent) continue;
      if (numbers[id] == kAbsent) numbers[id] = network.values++;
      id = numbers[id];
    }
  };
  for_each_graph(network.graph, [&](Graph& graph) {
    rename(graph.inputs);
    for (Node& node : graph.nodes) {
      rename(node.inputs);
      rename(node.outputs);
    }
    rename(graph.outputs);
  });
  for (auto& [id, constant] : std::exchange(network.constants, {})) {
    if (numbers[id] != kAbsent) network.constants[numbers[id]] = std::move(constant);
  }
}

}  // namespace

void drop_unneeded(Network& network) {
  std::vector<bool> is_needed(network.values);
  drop_unneeded(network.graph, is_needed);
  renumber(network);
}

void simplify(Network& network, const Op* (*find_op)(std::string_view)) {
  Folder(network).fold_in(network.graph);
  for_each_graph(network.graph,
                 [&](Graph& graph) { join_hard_swishes(graph, network, *find_op("HardSwish")); });
  skip_copies(network);
  drop_unneeded(network);
}

}  // namespace rondel::graph
