// c' = f * c + i * g and h' = o * tanh(c'), with gates in the order i, f, g, o. See cell.h.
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

  template <class V>
  RONDEL_INLINE static CellState<V> update(const V* saved, CellState<V> previous) {
    const V c = next_c(saved, previous.c);
    return {flush_tiny(saved[O] * tanh(c)), c};
  }

  template <class V>
  RONDEL_INLINE static CellState<V> backward(const V* saved, CellState<V> previous, CellState<V> d_state,
                                             V* d_input, V* /*d_recurrent*/) {
    const V squashed = tanh(next_c(saved, previous.c));
    const V dc = d_state.c + tanh_gradient(squashed, d_state.h * saved[O]);
    d_input[I] = flush_tiny(sigmoid_gradient(saved[I], dc * saved[G]));
    d_input[F] = flush_tiny(sigmoid_gradient(saved[F], dc * previous.c));
    d_input[G] = flush_tiny(tanh_gradient(saved[G], dc * saved[I]));
    d_input[O] = flush_tiny(sigmoid_gradient(saved[O], d_state.h * squashed));
    return {V(0.0F), flush_tiny(dc * saved[F])};
  }
};

}  // namespace rondel::math
