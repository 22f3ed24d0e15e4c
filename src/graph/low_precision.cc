#include "graph/low_precision.h"

#include "backend/precision.h"
#include "base/float_mode.h"
#include "graph/inference.h"
#include "graph/lowering.h"
#include "math/int8.h"
#include "rondel/cast.h"

namespace rondel::graph {
namespace {

// The precision and summed axis that a node wants for a constant. Uses that disagree fall back to ieee.
struct Use {
  Precision precision = Precision::ieee;
  int64_t summed_axis = 0;

  friend bool operator==(const Use&, const Use&) = default;
};

class Uses {
 public:
  explicit Uses(const Network& network) : network_(network) { add(network.graph); }

  std::map<ValueId, Use> by_value;

 private:
  void note(ValueId id, Use use) {
    const auto [known, is_new] = by_value.emplace(id, use);
    if (known->second != use) known->second = {};
  }

  void add(const Graph& graph) {
    for (const ValueId id : graph.outputs) note(id, {});
    for (const Node& node : graph.nodes) {
      for (const Graph& nested : node.graphs) add(nested);
      for (size_t i = 0; i < node.inputs.size(); ++i) note(node.inputs[i], use_by(node, i));
    }
  }

  Use use_by(const Node& node, size_t input) const {
    const auto constant = network_.constants.find(node.inputs[input]);
    if (node.definition->weights == nullptr || constant == network_.constants.end() ||
        constant->second.tensor.dtype() != DType::float32)
      return {};
    const Shape& shape = constant->second.tensor.shape();
    ValueInfos inputs;
    for (const ValueId id : node.inputs) {
      const auto found = network_.constants.find(id);
      inputs.push_back(found == network_.constants.end() ? ValueInfo() : value_info_of(found->second.tensor));
    }
    const std::optional<WeightLayout> layout =
        node.definition->weights(InferenceContext(node, inputs), input, shape);
    if (!layout) return {};
    return {precision_for(node.precision.value_or(network_.precision.value_or(Precision::ieee)),
                          shape[layout->summed_axis], layout->size),
            layout->summed_axis};
  }

  const Network& network_;
};

// Quantises weights to int8, with one scale for each vector along `axis`. Returns the codes and the scales.
std::vector<Tensor> quantized(const Tensor& weights, int64_t axis) {
  const IeeeFloatMode mode;
  const Tensor dense = weights.contiguous();
  Shape shape = dense.shape();
  const Tensor codes = Tensor::empty(shape, DType::int8);
  const int64_t depth = std::exchange(shape[axis], 1);
  const Tensor scales = Tensor::empty(shape);
  const int64_t stride = dense.strides()[axis];
  const float* const values = dense.data();
  int8_t* const to = codes.data<int8_t>();
  for (int64_t i = 0; i < scales.numel(); ++i) {
    const int64_t first = i / stride * depth * stride + i % stride;
    const math::Int8Scale scale = math::Int8Scale::of(values + first, depth, stride);
    scales.data()[i] = scale.scale;
    for (int64_t k = first; k < first + depth * stride; k += stride) to[k] = scale.code(values[k]);
  }
  return {codes, scales};
}

// A copy of `values` with its axes in the same memory order as `model`'s, so that weights that were packed
// from `model` are still valid for the copy.
Tensor laid_out_as(const Tensor& model, const Tensor& values) {
  const plan::Axes order = plan::memory_order(
      {nullptr, model.dtype(), plan::sizes_of(model.shape()), plan::sizes_of(model.strides())});
  const plan::Sizes strides = plan::row_major_strides(plan::picked(plan::sizes_of(values.shape()), order));
  Tensor result(Storage(values.nbytes()), values.shape(), values.dtype(),
                fixed(plan::picked(strides, plan::inverse_of(order))));
  result.copy_from(values);
  return result;
}

// Replaces each weight that an earlier save has rounded with its float32 values. Returns the nodes that made
// them, by their outputs.
std::map<ValueId, Node> widen_weights(Network& network, const Op& widen) {
  Op foldable = widen;
  foldable.is_costly = false;
  std::map<ValueId, Node> makers;
  std::erase_if(network.graph.nodes, [&](Node node) {
    if (node.definition != &widen || node.outputs.size() != 1 || node.outputs[0] == kAbsent) return false;
    std::vector<Tensor> parts;
    for (const ValueId id : node.inputs) {
      if (!network.constants.contains(id)) return false;
      parts.push_back(network.constants.at(id).tensor);
    }
    node.definition = &foldable;
    const auto values = fold(node, parts, INT64_MAX);
    if (!values) return false;
    node.definition = &widen;
    network.constants[node.outputs[0]] = {node.name, laid_out_as(parts[0], values->front())};
    makers.emplace(node.outputs[0], node);
    return true;
  });
  return makers;
}

// The ids of the other values stay as they are, since the keys of packed weights are made from them.
void drop_unread_constants(Network& network) {
  const std::map<ValueId, Use> uses = Uses(network).by_value;
  std::erase_if(network.constants, [&](const auto& entry) { return !uses.contains(entry.first); });
}

Precision precision_of(DType stored) {
  if (item_size(stored) == 1) return Precision::int8;
  return stored == DType::float16 ? Precision::fp16 : Precision::bf16;
}

}  // namespace

std::optional<RoundedNetwork> with_rounded_weights(const Network& source, const Op& widen) {
  Network network = source;
  const std::map<ValueId, Node> rounded_before = widen_weights(network, widen);
  std::map<ValueId, Use> uses = Uses(network).by_value;
  std::erase_if(uses, [](const auto& entry) { return !is_low_precision(entry.second.precision); });
  // A rounded weight stays as it is stored, unless it now runs in another low precision.
  std::vector<Node> nodes;
  for (const auto& [id, node] : rounded_before) {
    const Tensor& stored = network.constants.at(node.inputs[0]).tensor;
    if (uses.contains(id) && uses.at(id).precision != precision_of(stored.dtype())) continue;
    uses.erase(id);
    network.constants.erase(id);
    nodes.push_back(node);
  }
  if (uses.empty()) return {};
  std::vector<Tensor> originals;
  for (const auto& [id, use] : uses) {
    if (network.values + 2 > kMaxValues) continue;
    const Constant weights = network.constants.extract(id).mapped();
    const auto before = rounded_before.find(id);
    originals.push_back(before == rounded_before.end()
                            ? weights.tensor
                            : network.constants.at(before->second.inputs[0]).tensor);
    check_range(use.precision, weights.tensor.contiguous().values<const float>(), excerpt(weights.name));
    std::vector<Tensor> parts =
        use.precision == Precision::int8
            ? quantized(weights.tensor, use.summed_axis)
            : std::vector{
                  cast(weights.tensor, use.precision == Precision::fp16 ? DType::float16 : DType::bfloat16)};
    parts[0] = laid_out_as(weights.tensor, parts[0]);
    Node& node = nodes.emplace_back(Node{{widen.name, weights.name, {}}, &widen, {}, {id}, {}, {}, {}});
    for (const Tensor& part : parts) {
      network.constants[network.values] = {weights.name + (node.inputs.empty() ? "" : ".scales"), part};
      node.inputs.push_back(network.values++);
    }
  }
  network.graph.nodes.insert(network.graph.nodes.begin(), nodes.begin(), nodes.end());
  if (!rounded_before.empty()) drop_unread_constants(network);
  return RoundedNetwork{std::move(network), std::move(originals)};
}

}  // namespace rondel::graph
