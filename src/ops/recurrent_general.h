// ONNX's recurrent ops with cells that have no fused kernel: other activations, peepholes or a clip. Each
// becomes a loop of matmuls and elementwise maps.
#pragma once

#include "ops/common.h"

namespace rondel::ops::onnx_rnn {

// The positions of the node's inputs.
enum { kSequence, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };

// ONNX's inputs, once time comes first and the optional ones are filled in.
struct RecurrentInputs {
  Value x;        // [steps, batch, input], float32
  Value w;        // [directions, gates * hidden, input], with gates in ONNX's order
  Value r;        // [directions, gates * hidden, hidden]
  Value bias;     // [directions, 2 * gates * hidden]; may be absent
  Value lengths;  // [batch], int64 and checked; may be absent
  Value h;        // [directions, batch, hidden]
  Value c;        // [directions, batch, hidden], for an LSTM
  bool reverse;   // the only direction is backwards
};

struct RecurrentOutputs {
  Value y;  // [steps, batch, directions, hidden]
  Value h;
  Value c;
};

inline int64_t gate_count(const InferenceContext& context) {
  if (context.node.op == "LSTM") return 4;
  if (context.node.op == "GRU") return 3;
  return 1;
}

struct Activation {
  std::string_view name;
  int parameters;  // how many of alpha and beta it uses
  float alpha;     // the defaults
  float beta;
  Value (*apply)(const Value& x, float alpha, float beta);

  Value operator()(const Value& x) const { return apply(x, alpha, beta); }
};

// The activations of each direction in turn. Each takes the next alpha and beta if it has a use for them.
std::vector<Activation> activations_of(const InferenceContext& context, int64_t directions);

// `live` is [steps, batch, 1], or absent.
RecurrentOutputs general_recurrent(LoweringContext& context, const RecurrentInputs& inputs,
                                   std::span<const Activation> activations, const Value& live);

}  // namespace rondel::ops::onnx_rnn
