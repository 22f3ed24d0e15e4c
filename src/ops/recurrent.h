// Runs stacks of recurrent layers on the fused kernels, for ONNX's ops and for rondel.Recurrent. Defined in
// recurrent_fused.cc.
#pragma once

#include "ops/ragged.h"
#include "rondel/rnn_config.h"

namespace rondel::ops {

inline constexpr int64_t kMaxGraphRnnLayers = 32;

// The inputs of a stack. A unit is one direction of one layer. x and h must not be empty. Dropout applies
// wherever the configuration has any.
struct StackCall {
  RnnConfig config;
  Value x;        // [steps, batch, input], float32
  Value h;        // [units, batch, state_size]
  Value c;        // [units, batch, hidden_size], for an LSTM
  Value lengths;  // [batch], checked; may be absent
  Value resets;   // [steps, batch], bool; may be absent
  Value random;   // the seed and the offset for dropout; may be absent
  // `weights` gives a unit's weights in the order of for_each_weight. `sources` gives the values that they
  // are made from, which identify the packed weights in the cache.
  std::function<Values(int64_t unit)> weights;
  std::function<Values(int64_t unit)> sources;
  bool reverse = false;  // the only direction is backwards
};

// A stack's outputs, or their gradients. Past a sequence's length, y and c_sequence are zero.
struct StackOutputs {
  Value y;  // [steps, batch, output_size]
  Value h;
  Value c;
  Value c_sequence = {};  // an LSTM's c at every step
  Value random = {};      // the next seed and offset
  Value tape = {};        // what the backward pass needs
};

// The forward pass. With `records`, it also makes the tape.
StackOutputs fused_stack(const StackCall& call, bool wants_c_sequence = false, bool records = false);

// The backward pass. Returns the gradients of x, h, c and then each weight; `wanted` says, in that order,
// which are needed. Absent gradients in `upstream` count as zero.
Values fused_stack_gradients(const StackCall& call, const StackOutputs& upstream,
                             const std::vector<bool>& wanted);

}  // namespace rondel::ops
