#include "graph/passes.h"

#include <algorithm>

#include "base/checksum.h"
#include "graph/idioms.h"
#include "graph/loop_passes.h"
#include "graph/lowering.h"

namespace rondel::graph {
namespace {

constexpr int64_t kDigestedBytes = 16 << 10;  // of a constant, to find one that may equal it

template <class Visitor>
void for_each_graph(Graph& graph, const Visitor& visit) {
  visit(graph);
  for (Node& node : graph.nodes) {
    for (Graph& nested : node.graphs) for_each_graph(nested, visit);
  }
}

// Folds constants and batch norms, within a budget of bytes.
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
  // The tensors of these values, and the bytes that folding them may take. Empty unless all are constants and
  // the budget covers them.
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

  // Makes new weights and a new bias by running the norm's own lowering on them. For the weights, its mean
  // and its shift are zero.
  bool fold_batch_norm(Node& convolution, const Node& norm) {
    if (reads_[norm.inputs[0]] != 1 || norm.outputs.size() != 1 || network_.values + 2 > kMaxValues)
      return false;
    const auto filters = constants(std::span(convolution.inputs).subspan(1));
    const auto statistics = constants(std::span(norm.inputs).subspan(1));
    if (!filters || !statistics) return false;
    // In half precision the folded weights would be rounded, where the unfolded ops compute in float32.
    if (item_size(filters->first[0].dtype()) < 4) return false;
    try {
      using namespace plan;
      const InferenceContext context(convolution, {});
      Builder builder({filters->second + statistics->second});
      const Value weights = builder.constant(filters->first[0]);
      const int64_t groups = convolution.op == "Conv" ? 1 : context.integer("group", 1);
      if (weights.rank() < 3 || weights.numel() == 0 || groups < 1 || weights.shape[0] % groups != 0)
        return false;
      if (InferenceContext(norm, {}).integer("training_mode", 0) != 0) return false;
      const auto normalized = [&](const Value& x, bool shifts) {
        Values arguments{x};
        for (const Tensor& tensor : statistics->first) arguments.push_back(builder.constant(tensor));
        for (const size_t k : {2, 3})
          arguments[k] = shifts ? arguments[k] : filled(builder, 0, arguments[k].spec());
        return LoweringContext(norm, arguments, builder, nullptr).run()[0];
      };
      // For both Conv and ConvTranspose, the output channels become the second axis, which the norm acts on.
      const Size inputs = convolution.op == "Conv" ? 1 : weights.shape[0] / groups;
      const Size outputs = convolution.op == "Conv" ? weights.shape[0] : weights.shape[1];
      const Size rest = weights.numel() / (groups * inputs * outputs);
      const Value by_output =
          reshaped(permuted(reshaped(weights, {groups, inputs, outputs, rest}), {1, 0, 2, 3}),
                   {inputs, groups * outputs, rest});
      const Value scaled =
          permuted(reshaped(normalized(by_output, false), {inputs, groups, outputs, rest}), {1, 0, 2, 3});
      const Value bias = context.has(2) ? builder.constant(filters->first[1])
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
      return false;  // shape inference reports the error
    }
    convolution.outputs = norm.outputs;
    return true;
  }

  Network& network_;
  std::vector<int> reads_;
  int64_t budget_ = int64_t{64} << 20;  // bytes that folding may still read and write
};

void drop_unneeded(Graph& graph, std::vector<bool>& is_needed) {
  const auto need = [&](ValueId id) { id == kAbsent ? void() : void(is_needed[id] = true); };
  std::ranges::for_each(graph.outputs, need);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!node->definition->is_always_kept &&
        std::ranges::none_of(node->outputs, [&](ValueId id) { return id != kAbsent && is_needed[id]; }))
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
                               checksum(tensor.raw_data(), std::min(tensor.nbytes(), kDigestedBytes));
    const ValueId first = by_digest.emplace(digest, id).first->second;
    const auto bytes = [](const Tensor& of) {
      return std::string_view(reinterpret_cast<const char*>(of.raw_data()), of.nbytes());
    };
    if (first != id && bytes(tensor) == bytes(network.constants[first].tensor)) originals[id] = first;
  }
  const auto redirect = [&](std::vector<ValueId>& ids) {
    for (ValueId& id : ids) id = id == kAbsent ? id : originals[id];
  };
  for_each_graph(network.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      redirect(node.inputs);
      if ((node.op == "Identity" || node.op == "rondel.Detach") && !node.outputs.empty() &&
          node.outputs[0] != kAbsent)
        originals[node.outputs[0]] = node.inputs[0];
    }
    redirect(graph.outputs);
  });
}

// Numbers the values in the order of their first mention, and drops the constants that are never mentioned.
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

void drop_unneeded_nodes(Network& network) {
  std::vector<bool> is_needed(network.values);
  drop_unneeded(network.graph, is_needed);
}

void drop_unneeded(Network& network) {
  drop_unneeded_nodes(network);
  renumber(network);
}

void put_inputs_first(Network& network) {
  if (network.graph.inputs != plan::first_axes(std::ssize(network.inputs))) renumber(network);
}

void simplify(Network& network, const Op* (*find_op)(std::string_view)) {
  Folder(network).fold_in(network.graph);
  for_each_graph(network.graph, [&](Graph& graph) { rewrite_idioms(graph, network, find_op); });
  skip_copies(network);
  bool has_hoisted = false;
  for_each_graph(network.graph,
                 [&](Graph& graph) { has_hoisted |= hoist_unchanged_values(graph, *find_op("Identity")); });
  if (has_hoisted) skip_copies(network);
  for_each_graph(network.graph, hoist_invariant_nodes);
  int64_t trips_to_try = 1 << 17;
  for_each_graph(network.graph, [&](Graph& graph) { fold_trip_counts(graph, network, trips_to_try); });
  drop_unneeded(network);
}

}  // namespace rondel::graph
