#include "io/onnx/rewriter.h"

#include <algorithm>

#include "io/onnx/upgrade.h"
#include "ops/table.h"

namespace rondel::onnx {

ValueId Rewriter::needed(size_t input) const {
  if ((*this)[input] == graph::kAbsent) fail("input ", input, " is missing");
  return (*this)[input];
}

graph::Node& Rewriter::add(std::string_view op, ValueIds inputs, ByName<Attribute> settings,
                           int64_t outputs) {
  while (!inputs.empty() && inputs.back() == graph::kAbsent) inputs.pop_back();
  const graph::Op* const definition = ops::find_op(op);
  graph::Node made{{definition->name, node.name, node.scope},
                   definition,
                   std::move(inputs),
                   {},
                   std::move(settings),
                   {},
                   {}};
  while (std::ssize(made.outputs) < outputs) made.outputs.push_back(graph::add_value(state.network));
  return into_.nodes.emplace_back(std::move(made));
}

ValueId Rewriter::constant(const Tensor& tensor) {
  const ValueId id = graph::add_value(state.network);
  state.network.constants[id] = {"", tensor};
  return id;
}

ValueId Rewriter::constant(const Attribute& numbers) { return constant(tensor_of(numbers)); }

const Rewrite* find_rewrite(std::string_view op) {
  for (const std::span<const Rewrite> rewrites :
       {contrib_rewrites(), sequence_rewrites(), selection_rewrites(), random_rewrites()}) {
    const auto found = std::ranges::find(rewrites, op, &Rewrite::op);
    if (found != rewrites.end()) return &*found;
  }
  return nullptr;
}

}  // namespace rondel::onnx
