// The LSTM cell: c' = f * c + i * g and h' = o * tanh(c'), with gates in the order i, f, g, o. See cell.h.
#pragma once

#include "math/cells/cell.h"

namespace rondel::math {

struct Lstm {
  static constexpr int kGates = 4;
  static constexpr int kSaved = 4;
  static constexpr bool kHasC = true;
  static constexpr bool kReadsH = false;
  static constexpr int kSummedGates = 4;
  enum { I, F, G, O };

  template <class V>
  RONDEL_INLINE static void activate(const V* input, const V* recurrent, V* saved) {
    saved[I] = sigmoid(input[I] + recurrent[I]);
    saved[F] = sigmoid(input[F] + recurrent[F]);
    saved[G] = tanh(input[G] + recurrent[G]);
    saved[O] = sigmoid(input[O] + recurrent[O]);
  }

  template <class V>
  RONDEL_INLINE static V next_c(const V* saved, V c) {
    return flush_tiny(mul_add(saved[F], c, saved[I] * saved[G]));
  }

  // The second half of `update`. With a layer norm, `c` is the normalised result of `next_c`.
  template <class V>
  RONDEL_INLINE static V output(const V* saved, V c) {
    return flush_tiny(saved[O] * tanh(c));
  }

  template <class V>
  RONDEL_INLINE static CellState<V> update(const V* saved, CellState<V> previous) {
    const V c = next_c(saved, previous.c);
    return {output(saved, c), c};
  }

  // The gradients of `output` and `next_c`. Each returns the gradient of its argument `c`.
  template <class V>
  RONDEL_INLINE static V output_backward(const V* saved, V c, V dh, V& d_output_gate) {
    const V squashed = tanh(c);
    d_output_gate = flush_tiny(sigmoid_gradient(saved[O], dh * squashed));
    return tanh_gradient(squashed, dh * saved[O]);
  }

  template <class V>
  RONDEL_INLINE static V next_c_backward(const V* saved, V c, V d_next, V* d_input) {
    d_input[I] = flush_tiny(sigmoid_gradient(saved[I], d_next * saved[G]));
    d_input[F] = flush_tiny(sigmoid_gradient(saved[F], d_next * c));
    d_input[G] = flush_tiny(tanh_gradient(saved[G], d_next * saved[I]));
    return flush_tiny(d_next * saved[F]);
  }

  template <class V>
  RONDEL_INLINE static CellState<V> backward(const V* saved, CellState<V> previous, CellState<V> d_state,
                                             V* d_input, V* /*d_recurrent*/) {
    const V dc = d_state.c + output_backward(saved, next_c(saved, previous.c), d_state.h, d_input[O]);
    return {V(0.0F), next_c_backward(saved, previous.c, dc, d_input)};
  }
};

}  // namespace rondel::math
