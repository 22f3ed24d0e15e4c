// NonZero and Compress, which select by a mask, so that the size of their result depends on values.
#include "io/onnx/rewriter.h"

namespace rondel::onnx {
namespace {

// The count is a node of its own, so that the size of the result is bound between the two.
ValueId true_positions(Rewriter& make, ValueId x) {
  const ValueId mask = make.cast(x, DType::bool_);
  return make("NonZero", {mask, make("ReduceSum", {make.cast(mask, DType::int64)}, {{"keepdims", 0}})});
}

ValueIds non_zero(Rewriter& make) { return {true_positions(make, make.needed(0))}; }

ValueIds compress(Rewriter& make) {
  const ValueId flat = make.constant(Shape{-1});
  const ValueId kept = make("Gather", {true_positions(make, make.needed(1)), make.constant(int64_t{0})});
  const ValueId x = make.attributes.has("axis") ? make.needed(0) : make("Reshape", {make.needed(0), flat});
  return {make("Gather", {x, kept}, make.node.attributes)};
}

constexpr Rewrite kSelections[] = {{"Compress", compress, "axis"}, {"NonZero", non_zero}};

}  // namespace

std::span<const Rewrite> selection_rewrites() { return kSelections; }

}  // namespace rondel::onnx
