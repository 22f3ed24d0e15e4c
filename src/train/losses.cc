#include "base/fail.h"
#include "rondel/internal/arguments.h"
#include "rondel/train.h"

namespace rondel::train {
namespace {

// Broadcasting would turn a wrong shape into a wrong loss.
void need_target(const Term& prediction, const Term& target, DType dtype, int64_t rank) {
  const std::vector<SymbolicSize> shape = prediction.shape();
  bool fits = target.dtype() == dtype && target.rank() == rank;
  for (int64_t axis = 0; fits && axis < rank; ++axis) {
    const SymbolicSize size = target.shape()[axis];
    fits = size == shape[axis] || size.index() == 1 || shape[axis].index() == 1;
  }
  if (!fits)
    fail("y is ", type_of({"", target.dtype(), target.shape()}),
         ", which does not suit this loss for a prediction of ", type_of({"", prediction.dtype(), shape}));
}

// The target in the prediction's shape. Unlike broadcasting, this fails in the run if open sizes differ.
Term shaped_as(const Term& prediction, const Term& target) {
  return apply_op("Reshape", {target, apply_op("Shape", {prediction})}, {{"allowzero", 1}});
}

Term matching(const Term& prediction, const Term& target) {
  const bool lacks_last =
      target.rank() + 1 == prediction.rank() && prediction.shape().back() == SymbolicSize(1);
  need_target(prediction, target, DType::float32, prediction.rank() - (lacks_last ? 1 : 0));
  return shaped_as(prediction, target);
}

}  // namespace

Term squared_error(const Term& prediction, const Term& target) {
  const Term error = prediction - matching(prediction, target);
  return error * error;
}

Term absolute_error(const Term& prediction, const Term& target) {
  return apply_op("Abs", {prediction - matching(prediction, target)});
}

Term binary_cross_entropy(const Term& logits, const Term& target) {
  return apply_op("Softplus", {logits}) - logits * matching(logits, target);
}

Term cross_entropy(const Term& logits, const Term& target) {
  const GraphBuilder graph = logits.graph();
  const Term last = graph.integers({-1});
  const Term logs = apply_op("LogSoftmax", {logits});
  if (logits.rank() > 0 && logits.shape().back() == SymbolicSize(1))
    fail(
        "cross_entropy has one class, and so would always be 0; give class numbers as integers, or use "
        "binary_cross_entropy");
  if (target.dtype() == DType::float32)
    return -apply_op("ReduceSum", {logs * matching(logits, target), last}, {{"keepdims", 0}});
  need_target(logits, target, DType::int64, logits.rank() - 1);
  const Term classes =
      shaped_as(apply_op("Slice", {logits, graph.integers({0}), graph.integers({1}), last}), target);
  const Attributes at_class{{"axis", -1}, {"allow_negative", 0}};
  return -apply_op("Squeeze", {apply_op("GatherElements", {logs, classes}, at_class), last});
}

}  // namespace rondel::train
