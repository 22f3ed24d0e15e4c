// Sequences, as the lists of a scripted PyTorch loop become. Each is held as one tensor, with its items along
// a new first axis; an empty one has the shape [0].
#include "io/onnx/rewriter.h"

namespace rondel::onnx {
namespace {

ValueId as_one_item(Rewriter& make, ValueId x) { return make("Unsqueeze", {x, make.constant(Shape{0})}); }
ValueId concatenation(Rewriter& make, const ValueIds& parts) { return make("Concat", parts, {{"axis", 0}}); }

// The items before a position, and those from it on.
std::pair<ValueId, ValueId> cut_at(Rewriter& make, ValueId sequence, ValueId position) {
  const ValueId edge = make("Reshape", {position, make.constant(Shape{1})});
  return {make("Slice", {sequence, make.constant(Shape{0}), edge}),
          make("Slice", {sequence, edge, make.constant(Shape{INT64_MAX})})};
}

ValueIds sequence_empty(Rewriter& make) {
  const std::string dtype = make.attributes.text("dtype");
  return {make.constant(Tensor::zeros({0}, dtype.empty() ? DType::float32 : parse_dtype(dtype)))};
}

ValueIds sequence_construct(Rewriter& make) {
  ValueIds items;
  for (const ValueId x : make.node.inputs) items.push_back(as_one_item(make, x));
  return {concatenation(make, items)};
}

ValueIds sequence_insert(Rewriter& make) {
  const ValueId item = as_one_item(make, make.needed(1));
  if (make[2] == graph::kAbsent) return {concatenation(make, {make.needed(0), item})};
  const auto [before, after] = cut_at(make, make.needed(0), make[2]);
  return {concatenation(make, {before, item, after})};
}

ValueIds sequence_erase(Rewriter& make) {
  const auto [before, rest] =
      cut_at(make, make.needed(0), make[1] == graph::kAbsent ? make.constant(int64_t{-1}) : make[1]);
  return {concatenation(make, {before, cut_at(make, rest, make.constant(int64_t{1})).second})};
}

// A piece of a split is taken from its source, so those pieces may differ in size.
ValueIds sequence_at(Rewriter& make) {
  const auto split = make.state.splits.find(make.needed(0));
  if (split == make.state.splits.end())
    return {make("Gather", {make[0], make("Reshape", {make.needed(1), make.constant(Shape())})})};
  ValueIds inputs = split->second.inputs;
  inputs.resize(2, graph::kAbsent);
  inputs.push_back(make.needed(1));
  return {make("rondel.Pieces", inputs, split->second.attributes)};
}

ValueId size_of(Rewriter& make, ValueId x, int64_t axis) {
  return make("Gather", {make("Shape", {x}), make.constant(axis)});
}

// The pieces of a split are counted from its source too. Its second input lists their sizes, or is one size.
ValueIds sequence_length(Rewriter& make) {
  const auto split = make.state.splits.find(make.needed(0));
  if (split == make.state.splits.end() || split->second.inputs.size() < 2 ||
      split->second.inputs[1] == graph::kAbsent)
    return {size_of(make, make[0], 0)};
  const ValueId sizes = split->second.inputs[1];
  const ValueId one = make.constant(int64_t{1});
  const ValueId total =
      size_of(make, split->second.inputs[0], graph::InferenceContext(split->second, {}).integer("axis", 0));
  const ValueId size =
      make("Max", {make("ReduceSum", {make.cast(sizes, DType::int64)}, {{"keepdims", 0}}), one});
  const ValueId count = make("Div", {make("Add", {total, make("Sub", {size, one})}), size});
  const ValueId is_listed = make("Equal", {make("Size", {make("Shape", {sizes})}), one});
  return {make("Where", {is_listed, make("Size", {sizes}), count})};
}

ValueIds concat_from_sequence(Rewriter& make) {
  return {make("rondel.Join", make.node.inputs, make.node.attributes)};
}

ValueIds split_to_sequence(Rewriter& make) {
  const ValueId sequence = make("rondel.Pieces", {make.needed(0), make[1]}, make.node.attributes);
  make.state.splits[sequence] = make.node;
  return {sequence};
}

constexpr Rewrite kSequences[] = {{"ConcatFromSequence", concat_from_sequence, "axis new_axis"},

                                  {"SequenceAt", sequence_at},
                                  {"SequenceConstruct", sequence_construct},
                                  {"SequenceEmpty", sequence_empty, "dtype"},
                                  {"SequenceErase", sequence_erase},
                                  {"SequenceInsert", sequence_insert},
                                  {"SequenceLength", sequence_length},
                                  {"SplitToSequence", split_to_sequence, "axis keepdims"}};

}  // namespace

std::span<const Rewrite> sequence_rewrites() { return kSequences; }

}  // namespace rondel::onnx
