// A topological sort of ONNX nodes, since files need not list them in order.
#pragma once

#include "io/onnx/message.h"

namespace rondel::onnx {

// Sorts the nodes so that each follows those whose outputs it or its nested graphs read, and otherwise keeps
// their order. `depth` is the nesting of their graph. Throws for a cycle.
std::vector<Message> in_order(const std::vector<Message>& nodes, int depth);

}  // namespace rondel::onnx
