// ONNX's RNN, GRU and LSTM, once their layout is time first and their optional inputs are filled in.
#pragma once

#include "ops/common.h"
#include "rondel/rnn_config.h"

namespace rondel::ops {

struct RecurrentInputs {
  Value x;        // [steps, batch, input], float32
  Value w;        // [directions, gates * hidden, input], with gates in ONNX's order
  Value r;        // [directions, gates * hidden, hidden]
  Value bias;     // [directions, 2 * gates * hidden]; may be absent
  Value lengths;  // [batch], int64 and checked; may be absent
  Value h;        // [directions, batch, hidden]
  Value c;        // likewise, for an LSTM
  bool reverse;   // the only direction is backwards
};

struct RecurrentOutputs {
  Value y;  // [steps, batch, directions, hidden]; past a sequence's length, anything
  Value h;
  Value c;
};

// The standard cells, on the fused kernels. In recurrent_fused.cc.
RecurrentOutputs fused_recurrent(RnnMode mode, const RecurrentInputs& inputs);

// Stops a run at a length that is not from 0 to `steps`.
Value checked_lengths(const Value& lengths, int64_t steps);

}  // namespace rondel::ops
