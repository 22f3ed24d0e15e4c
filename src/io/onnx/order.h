// Files need not list their nodes in order.
#pragma once

#include "io/onnx/message.h"

namespace rondel::onnx {

// The nodes, each after those that it or its nested graphs read, and otherwise as they come. Throws for a
// cycle.
std::vector<Message> in_order(const std::vector<Message>& nodes, int depth);

}  // namespace rondel::onnx
