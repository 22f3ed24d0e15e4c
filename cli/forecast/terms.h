// Short forms of the ops that move a forecaster's values about.
#pragma once

#include "rondel/graph.h"

namespace rondel::cli {

inline Term reshaped(const Term& x, const Shape& shape) {
  return apply_op("Reshape", {x, x.graph().integers(shape)});
}

inline Term transposed(const Term& x, const Shape& order) {
  return apply_op("Transpose", {x}, {{"perm", order}});
}

inline Term sliced(const Term& x, int64_t axis, int64_t begin, int64_t end) {
  const GraphBuilder graph = x.graph();
  return apply_op("Slice", {x, graph.integers({begin}), graph.integers({end}), graph.integers({axis})});
}

inline Term concatenated(const Terms& parts, int64_t axis) {
  return apply_op("Concat", parts, {{"axis", axis}});
}

}  // namespace rondel::cli
