// From an op as an older opset has it to the one form that graphs have.
#pragma once

#include "graph/graph.h"

namespace rondel::onnx {

// The name of the op that does this one's work.
std::string_view current_name(std::string_view op);

// `op` is the node's name in the file. Attributes that have become inputs go through `add_constant`.
void upgrade(graph::Node& node, std::string_view op, int64_t opset,
             const std::function<graph::ValueId(Tensor)>& add_constant);

// The values of a numeric attribute, as int64 or float32.
Tensor tensor_of(const graph::Attribute& attribute);

}  // namespace rondel::onnx
