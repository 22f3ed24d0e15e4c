// The plain data that describes one direction of one recurrent layer to a back end.
//
// Back ends see sequences only in packed order: step by step, longest sequence first, with no padding.
// "Row" means one step of one sequence. Sequence b is live at a step if b < live(step).
#pragma once

#include <cstdint>

#include "backend/schedule.h"
#include "base/interval.h"
#include "base/matrix.h"
#include "math/cells/traits.h"
#include "math/scalar.h"
#include "rondel/execution.h"
#include "rondel/rnn_config.h"

namespace rondel {

// The sizes and options of a layer. Its functions give widths, in values per row.
struct LayerShape {
  RnnMode mode;
  math::CellTraits cell;  // of that mode
  int64_t input;
  int64_t hidden;
  int64_t projection;  // 0 for none
  bool bias;
  bool layer_norm = false;
  bool masks_h = false;                   // recurrent dropout may apply
  Precision precision = Precision::ieee;  // requested for packed weights; see precision_for

  int64_t gates() const { return cell.gates * hidden; }
  // The width of the leading gates whose input and recurrent pre-activations have the same gradient.
  int64_t summed_gates() const { return layer_norm ? 0 : cell.summed_gates * hidden; }
  int64_t saved() const { return cell.saved * hidden; }
  int64_t h_size() const { return projection > 0 ? projection : hidden; }
  int64_t c_size() const { return cell.has_c ? hidden : 0; }
  int64_t unprojected_size() const { return projection > 0 ? hidden : 0; }
  int64_t masked_size() const { return masks_h ? h_size() : 0; }
  int64_t normed_size() const { return layer_norm ? 2 * gates() + c_size() : 0; }
  int64_t norm_tape_size() const { return layer_norm ? normed_size() + 3 : 0; }
  int64_t tape_width() const {
    return saved() + h_size() + c_size() + unprojected_size() + masked_size() + norm_tape_size();
  }
  // Multiply-adds per row: those that depend on the previous step, and the total.
  int64_t recurrent_weights() const { return gates() * h_size() + projection * hidden; }
  int64_t all_weights() const { return gates() * input + recurrent_weights(); }
};

// A step that reads fewer weights than this is too short to divide among threads.
inline constexpr int64_t kWeightsWorthABarrier = 48 << 10;

// Weights, or their gradients. A pointer is null if the layer lacks that weight, or its
// gradient is not wanted.
template <class T>
struct LayerWeights {
  T* ih = nullptr;       // [gates, input]
  T* hh = nullptr;       // [gates, h_size]
  T* bias_ih = nullptr;  // [gates]
  T* bias_hh = nullptr;  // [gates]
  T* hr = nullptr;       // [projection, hidden]
  T* gain_ih = nullptr;  // [gates]
  T* gain_hh = nullptr;  // [gates]
  T* gain_c = nullptr;   // [hidden]
  T* shift_c = nullptr;  // [hidden]
};

// Calls visit(name, pointer, rows, columns) for each weight that the layer has, in the order of a state
// dict. A vector has 0 columns.
template <class Weights, class Visitor>
RONDEL_INLINE void for_each_weight(const LayerShape& shape, Weights&& weights, const Visitor& visit) {
  visit("weight_ih", weights.ih, shape.gates(), shape.input);
  visit("weight_hh", weights.hh, shape.gates(), shape.h_size());
  if (shape.bias) {
    visit("bias_ih", weights.bias_ih, shape.gates(), 0);
    visit("bias_hh", weights.bias_hh, shape.gates(), 0);
  }
  if (shape.projection > 0) visit("weight_hr", weights.hr, shape.projection, shape.hidden);
  if (!shape.layer_norm) return;
  visit("gain_ih", weights.gain_ih, shape.gates(), 0);
  visit("gain_hh", weights.gain_hh, shape.gates(), 0);
  if (shape.c_size() > 0) visit("gain_c", weights.gain_c, shape.hidden, 0);
  if (shape.c_size() > 0 && shape.bias) visit("shift_c", weights.shift_c, shape.hidden, 0);
}

// What the forward pass keeps for the backward pass. It holds the state from before each step, so that
// backward needs neither the output, which the caller may overwrite, nor the initial state.
template <class T>
struct LayerTape {
  Matrix<T> saved;        // [rows, saved]
  Matrix<T> h;            // [rows, h_size]
  Matrix<T> c;            // [rows, c_size]
  Matrix<T> unprojected;  // [rows, unprojected_size]
  Matrix<T> masked_h;     // [rows, masked_size]
  Matrix<T> norms;        // [rows, norm_tape_size]

  // Lays a tape out over the `rows * shape.tape_width()` values at `block`. A null block
  // gives an absent tape.
  static LayerTape over(T* block, const LayerShape& shape, int64_t rows) {
    const auto take = [&](int64_t width) {
      const Matrix<T> plane{block, width};
      if (block != nullptr) block += rows * width;
      return plane;
    };
    return {take(shape.saved()),       take(shape.h_size()),
            take(shape.c_size()),      take(shape.unprojected_size()),
            take(shape.masked_size()), take(shape.norm_tape_size())};
  }
};

// The arguments of Backend::forward.
template <class T>
struct LayerForward {
  LayerShape shape;
  Schedule schedule;
  bool reverse;
  LayerWeights<const T> weights;  // not read if there is `packed`
  const T* packed;                // from Backend::pack, or null
  Matrix<const T> x;              // [rows, input]
  Matrix<T> y;                    // [rows, h_size]
  Matrix<T> h;                    // [batch, h_size], dense: the initial state, which becomes the final one
  Matrix<T> c;                    // [batch, c_size], dense, and updated in place like h
  LayerTape<T> tape;              // may be absent
  // Each of these may be absent.
  const bool* resets;      // [rows] whether the state is zeroed before this direction takes the row
  Matrix<const T> h_mask;  // [batch, h_size] the factors of recurrent dropout
  Matrix<T> c_sequence;    // [rows, c_size] c after each step
};

// The arguments of Backend::backward. The last three are the optional ones of LayerForward,
// or their gradient.
template <class T>
struct LayerBackward {
  LayerShape shape;
  Schedule schedule;
  bool reverse;
  LayerWeights<const T> weights;
  Matrix<const T> x;  // [rows, input]
  LayerTape<const T> tape;
  Matrix<const T> dy;  // [rows, h_size]
  Matrix<T> dh;        // [batch, h_size] the final state's gradient, which becomes the initial state's
  Matrix<T> dc;        // [batch, c_size], updated in place like dh
  bool wants_dh;       // if false, `dh` is left with unspecified values
  Matrix<T> dx;        // [rows, input]; may be absent
  LayerWeights<T> d_weights;
  const bool* resets;
  Matrix<const T> h_mask;
  Matrix<const T> dc_sequence;

  // The rows that W_hh multiplied in the forward pass: h, after recurrent dropout if there is any.
  RONDEL_INLINE Matrix<const T> recurrent_inputs() const { return h_mask ? tape.masked_h : tape.h; }
};

}  // namespace rondel
