// The plain data that describes one direction of one recurrent layer to a back end.
//
// Back ends see sequences only in packed order: step by step, longest sequence first, with no padding.
// "Row" means one step of one sequence. Sequence b is live at a step if b < live(step).
#pragma once

#include <cstdint>

#include "base/matrix.h"
#include "base/range.h"
#include "math/cells/cells.h"
#include "rondel/rnn_config.h"

namespace rondel {

struct LayerShape {
  RnnMode mode;
  int64_t input;
  int64_t hidden;
  int64_t projection;  // 0 for none
  bool bias;

  math::CellTraits cell() const { return math::traits_of(mode); }
  int64_t gates() const { return cell().gates * hidden; }
  int64_t summed_gates() const { return cell().summed_gates * hidden; }
  int64_t saved() const { return cell().saved * hidden; }
  int64_t h_size() const { return projection > 0 ? projection : hidden; }
  int64_t c_size() const { return cell().has_c ? hidden : 0; }
  int64_t unprojected_size() const { return projection > 0 ? hidden : 0; }
  int64_t tape_width() const { return saved() + h_size() + c_size() + unprojected_size(); }
  // Multiply-adds per row: those that wait for the step before, and all.
  int64_t recurrent_weights() const { return gates() * h_size() + projection * hidden; }
  int64_t all_weights() const { return gates() * input + recurrent_weights(); }
};

struct Schedule {
  int64_t steps = 0;
  int64_t batch = 0;
  const int64_t* starts = nullptr;  // [steps + 1] each step's first row; null if all are always live

  int64_t start(int64_t step) const { return starts == nullptr ? step * batch : starts[step]; }
  int64_t live(int64_t step) const { return start(step + 1) - start(step); }
  int64_t rows() const { return start(steps); }
};

// Weights, or their gradients. Those that the layer lacks, or nobody wants, are null.
template <class T>
struct LayerWeights {
  T* ih = nullptr;       // [gates, input]
  T* hh = nullptr;       // [gates, h_size]
  T* bias_ih = nullptr;  // [gates]
  T* bias_hh = nullptr;  // [gates]
  T* hr = nullptr;       // [projection, hidden]
};

// What the forward pass keeps for the backward pass. It holds the state from before each step, so that
// backward needs neither the output, which the caller may overwrite, nor the initial state.
template <class T>
struct LayerTape {
  Matrix<T> saved;        // [rows, saved]
  Matrix<T> h;            // [rows, h_size]
  Matrix<T> c;            // [rows, c_size]
  Matrix<T> unprojected;  // [rows, unprojected_size]

  // Over `rows * shape.tape_width()` values, or absent if `block` is null.
  static LayerTape over(T* block, const LayerShape& shape, int64_t rows) {
    const auto take = [&](int64_t width) {
      const Matrix<T> plane{block, width};
      if (block != nullptr) block += rows * width;
      return plane;
    };
    return {take(shape.saved()), take(shape.h_size()), take(shape.c_size()), take(shape.unprojected_size())};
  }
};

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
  Matrix<T> c;                    // [batch, c_size] likewise
  LayerTape<T> tape;              // may be absent
};

template <class T>
struct LayerBackward {
  LayerShape shape;
  Schedule schedule;
  bool reverse;
  LayerWeights<const T> weights;
  Matrix<const T> x;  // [rows, input]
  LayerTape<const T> tape;
  Matrix<const T> dy;  // [rows, h_size]
  Matrix<T> dh;        // [batch, h_size] for the final state; becomes that for the initial one
  Matrix<T> dc;        // [batch, c_size] likewise
  bool wants_dh;       // if not, `dh` may end up as anything
  Matrix<T> dx;        // [rows, input]; may be absent
  LayerWeights<T> d_weights;
};

}  // namespace rondel
