// The GRU cell: n = tanh(input_n + r * recurrent_n) and h' = (1 - z) * n + z * h, with gates in the order r,
// z, n. The reset gate also scales the recurrent bias, as in PyTorch and cuDNN. See cell.h.
#pragma once

#include "math/cells/cell.h"

namespace rondel::math {

struct Gru {
  static constexpr int kGates = 3;
  static constexpr int kSaved = 4;
  static constexpr bool kHasC = false;
  static constexpr bool kReadsH = true;
  static constexpr int kSummedGates = 2;
  enum { R, Z, N, RecurrentN };  // N is saved before its tanh

  template <class V>
  RONDEL_INLINE static void activate(const V* input, const V* recurrent, V* saved) {
    saved[R] = sigmoid(input[R] + recurrent[R]);
    saved[Z] = sigmoid(input[Z] + recurrent[Z]);
    saved[N] = mul_add(saved[R], recurrent[N], input[N]);
    saved[RecurrentN] = recurrent[N];
  }

  template <class V>
  RONDEL_INLINE static CellState<V> update(const V* saved, CellState<V> previous) {
    const V h = mul_add(V(1.0F) - saved[Z], tanh(saved[N]), saved[Z] * previous.h);
    return {flush_tiny(h), V(0.0F)};
  }

  template <class V>
  RONDEL_INLINE static CellState<V> backward(const V* saved, CellState<V> previous, CellState<V> d_state,
                                             V* d_input, V* d_recurrent) {
    const V n = tanh(saved[N]);
    d_input[N] = flush_tiny(tanh_gradient(n, d_state.h * (V(1.0F) - saved[Z])));
    d_input[Z] = flush_tiny(sigmoid_gradient(saved[Z], d_state.h * (previous.h - n)));
    d_input[R] = flush_tiny(sigmoid_gradient(saved[R], d_input[N] * saved[RecurrentN]));
    d_recurrent[N] = flush_tiny(d_input[N] * saved[R]);
    return {flush_tiny(d_state.h * saved[Z]), V(0.0F)};
  }
};

}  // namespace rondel::math
