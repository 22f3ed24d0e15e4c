// Stacks of recurrent layers on the fused kernels, for ONNX's ops and for Rondel's own. In
// recurrent_fused.cc.
#pragma once

#include "ops/ragged.h"
#include "rondel/rnn_config.h"

namespace rondel::ops {

inline constexpr int64_t kMaxGraphRnnLayers = 32;

// Time comes first, and x and h are not empty. Dropout applies wherever the configuration has any.
struct StackCall {
  RnnConfig config;
  Value x;        // [steps, batch, input], float32
  Value h;        // [units, batch, state_size]
  Value c;        // likewise, for an LSTM
  Value lengths;  // [batch], checked; may be absent, as the next two may
  Value resets;   // [steps, batch], bool
  Value random;
  // A unit's weights in the order of for_each_weight, and all that they are made from.
  std::function<Values(int64_t unit)> weights;
  std::function<Values(int64_t unit)> sources;
  bool reverse = false;  // the only direction is backwards
};

// The outputs, or their gradients. Past a sequence's length, y and c_sequence are zero.
struct StackOutputs {
  Value y;  // [steps, batch, output_size]
  Value h;
  Value c;
  Value c_sequence = {};
  Value random = {};
  Value tape = {};
};

StackOutputs fused_stack(const StackCall& call, bool wants_c_sequence = false, bool records = false);

// Those of x, h, c and then each weight, where `wanted` in that order. Absent gradients in `upstream` are
// zero.
Values fused_stack_gradients(const StackCall& call, const StackOutputs& upstream,
                             const std::vector<bool>& wanted);

}  // namespace rondel::ops
