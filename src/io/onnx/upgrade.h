// Upgrading nodes from older ONNX opsets to the one form of each op that graphs have.
#pragma once

#include "graph/graph.h"

namespace rondel::onnx {

inline constexpr int64_t kNewestOpset = 29;

// The name of the op that replaces a deprecated one, or else `op` itself.
std::string_view current_name(std::string_view op);

// Rewrites a node of `opset` in the current form. `op` is the op's name in the file. An attribute that has
// become an input is made a constant by `add_constant`. Throws for a version of the op that is not
// implemented.
void upgrade(graph::Node& node, std::string_view op, int64_t opset,
             const std::function<graph::ValueId(Tensor)>& add_constant);

// The values of a numeric attribute, as int64 or float32.
Tensor tensor_of(const graph::Attribute& attribute);

}  // namespace rondel::onnx
