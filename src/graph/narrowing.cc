#include "graph/narrowing.h"

#include "base/float_mode.h"
#include "base/precision.h"
#include "math/int8.h"
#include "rondel/cast.h"

namespace rondel::graph {
namespace {

// How all the uses of a constant so far would have it.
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
    const std::optional<WeightLayout> layout = node.definition->weights(Site(node, {}), input, shape);
    if (!layout) return {};
    return {precision_for(node.precision.value_or(network_.precision.value_or(Precision::ieee)),
                          shape[layout->summed_axis], layout->size),
            layout->summed_axis};
  }

  const Network& network_;
};

// The codes and the scales.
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

// In the order in memory of `model`, so that the weights that were packed from that still fit.
Tensor laid_out_as(const Tensor& model, const Tensor& values) {
  const plan::Axes order = plan::memory_order({nullptr, model.dtype(), model.shape(), model.strides()});
  Tensor result(
      Storage(values.nbytes()), values.shape(), values.dtype(),
      plan::picked(plan::row_major_strides(plan::picked(values.shape(), order)), plan::inverse_of(order)));
  result.copy_from(values);
  return result;
}

}  // namespace

void store_narrow(Network& network, const Op& widen) {
  std::vector<Node> nodes;
  for (const auto& [id, use] : std::map(Uses(network).by_value)) {
    if (!is_narrow(use.precision) || network.values + 2 > kMaxValues) continue;
    const Constant weights = network.constants.extract(id).mapped();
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
}

}  // namespace rondel::graph
