// The closed list of ops that a graph may have.
#pragma once

#include "graph/op.h"

namespace rondel::ops {

// Null if there is no op of that name.
const graph::Op* find_op(std::string_view name);
// The op that computes the gradient of `op`, or null if `op` has no gradient rule.
const graph::Op* find_gradient(const graph::Op& op);

}  // namespace rondel::ops
