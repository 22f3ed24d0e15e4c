// Rewriter replaces one node of an ONNX file by nodes of the ops that graphs have.
#pragma once

#include <functional>

#include "graph/op.h"

namespace rondel::onnx {

using graph::ValueId;
using ValueIds = std::vector<ValueId>;

// What the rewrites of one file share.
struct RewriteState {
  graph::Network& network;
  // The SplitToSequence node that made each such sequence.
  std::map<ValueId, graph::Node> splits = {};
  // For the random ops: the value that stands for the model's seed once one needs it, and the counter of each
  // Loop around the current node, or kAbsent for a Scan.
  ValueId seed = graph::kAbsent;
  ValueIds counters = {};
};

class Rewriter {
 public:
  Rewriter(RewriteState& shared, const graph::Node& of, graph::Graph& into)
      : state(shared), node(of), attributes(of, {}), into_(into) {}

  // An input of the node, or kAbsent.
  ValueId operator[](size_t input) const {
    return input < node.inputs.size() ? node.inputs[input] : graph::kAbsent;
  }
  // As [], but throws if the input is left out.
  ValueId needed(size_t input) const;

  // Adds a node, and returns it. The reference lasts until the next one is added.
  graph::Node& add(std::string_view op, ValueIds inputs, ByName<Attribute> settings, int64_t outputs);
  // Adds a node of one output, and returns that.
  ValueId operator()(std::string_view op, ValueIds inputs, ByName<Attribute> settings = {}) {
    return add(op, std::move(inputs), std::move(settings), 1).outputs[0];
  }
  ValueId constant(const Tensor& tensor);
  // A constant of int64 or float32: a number, or a list of them.
  ValueId constant(const Attribute& numbers);
  // A number in the dtype of another value.
  ValueId like(ValueId value, double number) { return (*this)("CastLike", {constant(number), value}); }
  ValueId cast(ValueId value, DType dtype) {
    return (*this)("Cast", {value}, {{"to", std::string(to_string(dtype))}});
  }

  RewriteState& state;
  const graph::Node& node;
  graph::InferenceContext attributes;  // only for reading the node's attributes

 private:
  graph::Graph& into_;
};

// One op that is rewritten. Its function returns the node's outputs.
struct Rewrite {
  std::string_view op;  // with its domain in front, unless that is ONNX's own
  ValueIds (*apply)(Rewriter& make);
  std::string_view attributes = {};  // the names that are allowed, separated by spaces
};

// In contrib.cc: ops of ONNX Runtime's own, which its optimiser and its quantiser write.
std::span<const Rewrite> contrib_rewrites();
// In sequences.cc: the ops on sequences.
std::span<const Rewrite> sequence_rewrites();
// In selection.cc: the ops whose result's size depends on values.
std::span<const Rewrite> selection_rewrites();
// In random.cc: the random ops.
std::span<const Rewrite> random_rewrites();

// Null if that op is not rewritten.
const Rewrite* find_rewrite(std::string_view op);

}  // namespace rondel::onnx
