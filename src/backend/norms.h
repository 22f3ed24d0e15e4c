// The layer norms of one direction of one layer. There are three parts: the input pre-activations, the
// recurrent pre-activations, and an LSTM's c.
//
// A row of the norms' tape holds the three parts' standardised values side by side, then the three scales.
// The backward pass writes a row of "terms" in the same order of parts: the gradients of the norms' outputs,
// then this row's contributions to the gradients of the gains.
#pragma once

#include "backend/layer.h"
#include "math/layer_norm.h"

namespace rondel {

enum NormedPart { kNormedInput, kNormedRecurrent, kNormedC };

template <class T>
struct LayerNorms {
  math::LayerNorm<T> parts[3] = {};

  RONDEL_INLINE LayerNorms(const LayerShape& shape, const LayerWeights<const T>& weights) {
    if (!shape.layer_norm) return;
    parts[kNormedInput] = {shape.gates(), weights.gain_ih, weights.bias_ih};
    parts[kNormedRecurrent] = {shape.gates(), weights.gain_hh, weights.bias_hh};
    parts[kNormedC] = {shape.c_size(), weights.gain_c, weights.shift_c};
  }

  // Where a part starts in a row of the tape or of the terms, and the width of all three parts.
  RONDEL_INLINE int64_t column(NormedPart part) const { return part * parts[kNormedInput].size; }
  RONDEL_INLINE int64_t width() const { return column(kNormedC) + parts[kNormedC].size; }

  // Calls body(column, size, gradient) for each wanted gradient. That gradient is the sum, over all rows, of
  // the `size` columns of the terms from `column` on.
  template <class Body>
  RONDEL_INLINE void for_each_gradient(const LayerWeights<T>& wanted, const Body& body) const {
    T* const gradients[2][3]{{wanted.bias_ih, wanted.bias_hh, wanted.shift_c},
                             {wanted.gain_ih, wanted.gain_hh, wanted.gain_c}};
    for (int half = 0; half < 2; ++half) {
      for (int part = 0; part < 3; ++part) {
        if (gradients[half][part] == nullptr || parts[part].size == 0) continue;
        body(half * width() + column(NormedPart(part)), parts[part].size, gradients[half][part]);
      }
    }
  }
};

// The weights as the GEMMs see them: without biases if the layer has norms, which add the biases themselves.
template <class T>
RONDEL_INLINE LayerWeights<T> without_norms(const LayerShape& shape, const LayerWeights<T>& weights) {
  return {weights.ih, weights.hh, shape.layer_norm ? nullptr : weights.bias_ih,
          shape.layer_norm ? nullptr : weights.bias_hh, weights.hr};
}

}  // namespace rondel
