// Nodes that cannot be streamed as they are, and that the converter replaces by others that can.
#include <cmath>

#include "causal/converter.h"
#include "ops/table.h"

namespace rondel::causal {

ValueId Converter::known(ValueId constant) {
  infos.set(constant, graph::value_info_of(make.network.constants.at(constant).tensor));
  return constant;
}

ValueId Converter::convert_part(const Node& whole, const char* op, std::vector<ValueId> inputs,
                                ValueId output) {
  Node part{whole, ops::find_op(op), std::move(inputs), {output}, {}, {}, {}};
  part.op = part.definition->name;
  convert(std::move(part));
  return output;
}

// Replaces a branch whose condition is the same for all clips by its nodes.
bool Converter::try_inline(const Node& node) {
  const Tensor* const condition = node.op == "If" ? infos[node.inputs[0]].constant : nullptr;
  if (condition == nullptr || condition->numel() != 1) return false;
  const graph::Graph& branch = node.graphs[plan::numbers_in<double>(*condition)[0] != 0 ? 0 : 1];
  for (const Node& inner : branch.nodes) convert(inner);
  for (size_t k = 0; k < node.outputs.size(); ++k) {
    if (node.outputs[k] != graph::kAbsent)
      convert_part(node, "Identity", {branch.outputs[k]}, node.outputs[k]);
  }
  return true;
}

const Node* Converter::maker_of(ValueId id) const {
  return id != graph::kAbsent && makers_.contains(id) ? &result.whole_.graph.nodes[makers_.at(id)] : nullptr;
}

// Replaces a Range of floats up to a size, as a cumulative norm has, by one of integers, whose length is
// known. Its values are then worked out as Range does.
bool Converter::try_count_in_integers(const Node& node) {
  const Node* const cast = node.op == "Range" ? maker_of(node.inputs[1]) : nullptr;
  if (cast == nullptr || cast->op != "Cast" || infos[cast->inputs[0]].dtype != DType::int64 ||
      !infos[cast->inputs[0]].sizes || infos[node.inputs[1]].dtype != DType::float32)
    return false;
  const ValueId limit = cast->inputs[0];
  std::vector<ValueId> wholes;
  for (const ValueId id : {node.inputs[0], node.inputs[2]}) {
    if (infos[id].constant == nullptr) return false;
    const double value = plan::numbers_in<double>(*infos[id].constant)[0];
    if (value != std::floor(value) || std::abs(value) > static_cast<double>(kMostFrames)) return false;
    const auto whole = static_cast<int64_t>(value);
    wholes.push_back(known(make.constant(Tensor::borrow(&whole, {}).clone())));
  }
  const auto add = [&](const char* op, std::vector<ValueId> inputs) {
    return convert_part(node, op, std::move(inputs), make.new_value());
  };
  const ValueId steps =
      add("Div", {add("Sub", {add("Range", {wholes[0], limit, wholes[1]}), wholes[0]}), wholes[1]});
  convert_part(node, "Add",
               {node.inputs[0], add("Mul", {add("CastLike", {steps, node.inputs[2]}), node.inputs[2]})},
               node.outputs[0]);
  return true;
}

}  // namespace rondel::causal
