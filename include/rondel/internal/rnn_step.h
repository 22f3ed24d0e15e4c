// Single steps of a recurrent stack, for a caller that loops over time itself and has checked its arguments.
//
// A step takes microseconds, so these functions take bare float32 arrays on the CPU. The stack has one
// direction and no dropout. States are [layers, batch, width], and weights come in the order of weight_infos.
#pragma once

#include <cstdint>
#include <span>

#include "rondel/rnn_stream.h"

namespace rondel {

using WeightArrays = std::span<const float* const>;

// A state or its gradient. As an input, null stands for zeros; as a result, for one that is not wanted.
template <class T>
struct StateArrays {
  T* h = nullptr;
  T* c = nullptr;
};

struct ForwardStep {
  int64_t batch = 0;  // 1 or more
  const float* x = nullptr;
  StateArrays<const float> state;
  StateArrays<float> next;
  float* y = nullptr;     // may be null
  float* tape = nullptr;  // [batch, tape_width]; null unless gradients will follow
};

// A step that was taken with a tape, and the gradients of its results. Each of those may be null.
struct BackwardStep {
  int64_t batch = 0;
  const float* x = nullptr;
  const float* tape = nullptr;
  const float* dy = nullptr;
  StateArrays<const float> d_next;
};

// Both have the same bits as the layer's own `forward`.
RONDEL_API void step_forward(const RnnConfig& config, WeightArrays weights, const ForwardStep& step,
                             const RunOptions& options);
RONDEL_API void step_forward(const FrozenRnn& rnn, const ForwardStep& step, const RunOptions& options);

// The gradients of a step's input, unless `dx` is null, and of its state.
RONDEL_API void step_backward(const RnnConfig& config, WeightArrays weights, const BackwardStep& step,
                              float* dx, StateArrays<float> d_state, const RunOptions& options);

// The gradients of the weights, summed over all these steps by one GEMM each. Null ones are not wanted.
RONDEL_API void weight_gradients_of_steps(const RnnConfig& config, WeightArrays weights,
                                          std::span<const BackwardStep> steps,
                                          std::span<float* const> d_weights, const RunOptions& options);

}  // namespace rondel
