#include "causal/fixed_sizes.h"

namespace rondel::causal {

std::optional<Shape> fixed_shape_of(const graph::ValueInfo& info) {
  return info.shape ? graph::as_numbers(*info.shape) : std::nullopt;
}

std::optional<int64_t> axis_holding(const Shape& shape, int64_t outer, int64_t size, bool prefers_last) {
  std::optional<int64_t> found;
  int64_t before = 1;
  for (int64_t axis = 0; axis < std::ssize(shape) && before > 0; before *= shape[axis++]) {
    if (outer % before != 0 || outer * size == 0 || before * shape[axis] % (outer * size) != 0) continue;
    const bool is_exact = before == outer && shape[axis] == size;
    if (!found || (is_exact && (prefers_last || shape[*found] != size))) found = axis;
  }
  return found;
}

}  // namespace rondel::causal
