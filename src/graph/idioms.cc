#include "graph/idioms.h"

#include <algorithm>

namespace rondel::graph {
namespace {

struct Idioms {
  const Network& network;
  const Op* (*find_op)(std::string_view);
  std::map<ValueId, Node*> makers = {};

  bool is_number(ValueId id, float number) const {
    const auto found = network.constants.find(id);
    const Tensor* const tensor = found == network.constants.end() ? nullptr : &found->second.tensor;
    return tensor != nullptr && tensor->numel() == 1 && tensor->shape().size() <= 1 &&
           tensor->dtype() == DType::float32 && *tensor->data() == number;
  }

  // The node that makes an input of `reader`, if it has this op. Null otherwise, or if `reader` is null.
  Node* source(const Node* reader, size_t input, std::string_view op) const {
    const auto found = reader == nullptr ? makers.end() : makers.find(reader->inputs[input]);
    return found != makers.end() && found->second->op == op ? found->second : nullptr;
  }

  void change_op(Node& node, std::string_view op) const {
    node.definition = find_op(op);
    node.op = node.definition->name;
  }

  // Exporters that lack HardSwish spell it x * clip(x + 3, 0, 6) / 6.
  void join_hard_swish(Node& division) const {
    const Node* const product = source(&division, 0, "Mul");
    const Node* const clip = source(product, 1, "Clip");
    const Node* const sum = source(clip, 0, "Add");
    // A convolution has enough axes for the constants to add none.
    if (source(sum, 0, "Conv") == nullptr || sum->inputs[0] != product->inputs[0] || clip->inputs.size() != 3)
      return;
    if (!is_number(sum->inputs[1], 3) || !is_number(clip->inputs[1], 0) || !is_number(clip->inputs[2], 6) ||
        !is_number(division.inputs[1], 6))
      return;
    change_op(division, "HardSwish");
    division.inputs = {sum->inputs[0]};
  }

  // PyTorch exports atan2(y, x) with where(y > 0, atan + pi, atan - pi), which gives -pi for y = 0, where
  // PyTorch itself gives pi. In the first and last bins of a real signal's spectrum, y is exactly 0 here, and
  // rounding noise in ONNX Runtime. So either phase is within rounding, and this picks the one that the model
  // was trained on.
  void settle_phase(const Node& choice) const {
    Node* const test = source(&choice, 0, "Greater");
    if (test == nullptr || !is_number(test->inputs[1], 0) ||
        source(source(&choice, 1, "Add"), 0, "Atan") == nullptr)
      return;
    constexpr int most_views = 8;
    const Node* reader = test;
    for (int k = 0; k < most_views && makers.contains(reader->inputs[0]); ++k) {
      reader = makers.at(reader->inputs[0]);
      if (reader->op == "STFT" || reader->op == "DFT") return change_op(*test, "GreaterOrEqual");
      if (reader->definition->moves == 0) return;
    }
  }
};

}  // namespace

void rewrite_idioms(Graph& graph, const Network& network, const Op* (*find_op)(std::string_view)) {
  Idioms idioms{network, find_op};
  for (Node& node : graph.nodes) {
    if (!node.outputs.empty() && node.outputs[0] != kAbsent) idioms.makers[node.outputs[0]] = &node;
    if (node.op == "Div") idioms.join_hard_swish(node);
    if (node.op == "Where") idioms.settle_phase(node);
  }
}

}  // namespace rondel::graph
