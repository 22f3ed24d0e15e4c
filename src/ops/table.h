// The closed list of ops that a graph may have.
#pragma once

#include "graph/op.h"

namespace rondel::ops {

// Null if there is none of that name.
const graph::Op* find_op(std::string_view name);
const graph::Op* find_gradient(const graph::Op& op);

}  // namespace rondel::ops
