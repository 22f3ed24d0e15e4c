// The Elman cell: h' = tanh or relu of the sum of the two pre-activations. See cell.h.
#pragma once

#include "math/cells/cell.h"

namespace rondel::math {

template <bool Relu>
struct Elman {
  static constexpr int kGates = 1;
  static constexpr int kSaved = 1;
  static constexpr bool kHasC = false;
  static constexpr bool kReadsH = false;
  static constexpr int kSummedGates = 1;

  template <class V>
  RONDEL_INLINE static void activate(const V* input, const V* recurrent, V* saved) {
    const V sum = input[0] + recurrent[0];
    saved[0] = Relu ? relu(sum) : tanh(sum);
  }

  template <class V>
  RONDEL_INLINE static CellState<V> update(const V* saved, CellState<V> /*previous*/) {
    return {flush_tiny(saved[0]), V(0.0F)};
  }

  template <class V>
  RONDEL_INLINE static CellState<V> backward(const V* saved, CellState<V> /*previous*/, CellState<V> d_state,
                                             V* d_input, V* /*d_recurrent*/) {
    d_input[0] = flush_tiny(Relu ? relu_gradient(saved[0], d_state.h) : tanh_gradient(saved[0], d_state.h));
    return {V(0.0F), V(0.0F)};
  }
};

}  // namespace rondel::math
