// The backward pass of one step, apart from the GEMMs: the gradients of step_forward.h, in the same form.
#pragma once

#include "backend/layer.h"
#include "backend/norms.h"
#include "math/cells/cells.h"
#include "math/row.h"

namespace rondel {

// The gradient of CellRows: from the new state's gradient to those of the input and
// recurrent pre-activations.
template <class T>
struct CellGradientRows {
  int64_t hidden;
  Matrix<const T> saved;
  Matrix<const T> previous_h;
  Matrix<const T> previous_c;
  Matrix<const T> dy;  // added to dh; absent with a projection, where ProjectedGradient adds it
  Matrix<const T> dc_sequence;
  Matrix<T> dh;
  Matrix<T> dc;
  Matrix<T> d_input;
  Matrix<T> d_recurrent;  // not written where LayerShape::summed_gates says that it equals d_input
  Matrix<const T> norm_tape;
  Matrix<T> norm_terms;        // as LayerNorms::for_each_gradient reads them
  const LayerNorms<T>* norms;  // null for none

  // The rows from `sequence` on, which is at `row`. With a projection, `spare_dh` takes the place of dh.
  // `d_inputs`, `d_recurrents` and `terms` already start at that sequence's row.
  RONDEL_INLINE static CellGradientRows of(const LayerBackward<T>& args, const LayerNorms<T>& layer_norms,
                                           int64_t sequence, int64_t row, Matrix<T> spare_dh,
                                           Matrix<T> d_inputs, Matrix<T> d_recurrents, Matrix<T> terms) {
    const bool projects = args.shape.projection > 0;
    return {args.shape.hidden,
            args.tape.saved.from(row),
            args.tape.h.from(row),
            args.tape.c.from(row),
            projects ? Matrix<const T>{} : args.dy.from(row),
            args.dc_sequence.from(row),
            (projects ? spare_dh : args.dh).from(sequence),
            args.dc.from(sequence),
            d_inputs,
            d_recurrents,
            args.tape.norms.from(row),
            terms,
            args.shape.layer_norm ? &layer_norms : nullptr};
  }

  // The backward pass of one part's layer norm. The norm of c adds to `dx`; the others overwrite it.
  template <class Row>
  RONDEL_INLINE void undo_norm(NormedPart part, int64_t index, T* dx) const {
    const T* const tape = norm_tape.row(index);
    T* const terms = norm_terms.row(index) + norms->column(part);
    norms->parts[part].template backward<Row>(tape + norms->column(part), tape[norms->width() + part], terms,
                                              terms + norms->width(), dx, part == kNormedC);
  }

  template <class Cell, class Row, bool Normed>
  RONDEL_INLINE void differentiate(int64_t index) const {
    using V = typename Row::Value;
    T* const dc_row = dc.row(index);
    // With norms, the cell's gradients are those of the norms' results.
    T* const d_input_row = Normed ? norm_terms.row(index) : d_input.row(index);
    T* const d_recurrent_row =
        Normed ? d_input_row + norms->column(kNormedRecurrent) : d_recurrent.row(index);
    if (Cell::kHasC && dc_sequence) {
      Row::for_each(hidden, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
        lanes.store(lanes.load(dc_row + unit) + lanes.load(dc_sequence.row(index) + unit), dc_row + unit);
      });
    }
    const auto for_each_unit = [&](const auto& body) RONDEL_LAMBDA {
      Row::for_each(hidden, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
        V values[Cell::kSaved];
        math::load_blocks(lanes, saved.row(index) + unit, hidden, values);
        const V d_output =
            lanes.load(dh.row(index) + unit) + (dy ? lanes.load(dy.row(index) + unit) : V(0.0F));
        body(values, d_output, unit, lanes);
      });
    };
    if constexpr (Normed && Cell::kHasC) {
      const int64_t column = norms->column(kNormedC);
      for_each_unit([&](const V* values, V d_output, int64_t unit, auto lanes) RONDEL_LAMBDA {
        const V c =
            norms->parts[kNormedC].affine(lanes.load(norm_tape.row(index) + column + unit), lanes, unit);
        V d_gate;
        lanes.store(Cell::output_backward(values, c, d_output, d_gate), d_input_row + column + unit);
        lanes.store(d_gate, d_input_row + Cell::O * hidden + unit);
      });
      undo_norm<Row>(kNormedC, index, dc_row);
    }
    for_each_unit([&](const V* values, V d_output, int64_t unit, auto lanes) RONDEL_LAMBDA {
      V d_inputs[Cell::kGates];
      V d_recurrents[Cell::kGates];
      const math::CellState<V> previous{math::load_if<V>(Cell::kReadsH, lanes, previous_h.row(index), unit),
                                        math::load_if<V>(Cell::kHasC, lanes, previous_c.row(index), unit)};
      math::CellState<V> d_state{d_output, math::load_if<V>(Cell::kHasC, lanes, dc_row, unit)};
      if constexpr (Normed && Cell::kHasC) {
        d_inputs[Cell::O] = lanes.load(d_input_row + Cell::O * hidden + unit);
        d_state.c = Cell::next_c_backward(values, previous.c, d_state.c, d_inputs);
      } else {
        d_state = Cell::backward(values, previous, d_state, d_inputs, d_recurrents);
      }
      math::store_blocks(lanes, d_inputs, d_input_row + unit, hidden);
      if constexpr (Normed || Cell::kSummedGates < Cell::kGates) {
        math::unrolled<Cell::kSummedGates>([&](auto gate)
                                               RONDEL_LAMBDA { d_recurrents[gate] = d_inputs[gate]; });
        math::store_blocks(lanes, d_recurrents, d_recurrent_row + unit, hidden);
      }
      if constexpr (Cell::kReadsH) lanes.store(d_state.h, dh.row(index) + unit);
      if constexpr (Cell::kHasC) lanes.store(d_state.c, dc_row + unit);
    });
    if constexpr (Normed) {
      undo_norm<Row>(kNormedInput, index, d_input.row(index));
      undo_norm<Row>(kNormedRecurrent, index, d_recurrent.row(index));
    }
  }

  template <class Cell, class Row>
  RONDEL_INLINE void apply(int64_t index) const {
    norms != nullptr ? differentiate<Cell, Row, true>(index) : differentiate<Cell, Row, false>(index);
  }
};

// With a projection, the gradient of its result: dh + dy.
template <class T>
struct ProjectedGradient {
  Matrix<const T> dh;
  Matrix<const T> dy;
  Matrix<T> sum;

  template <class Row>
  RONDEL_INLINE void apply(int64_t index) const {
    Row::for_each(dh.stride, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
      lanes.store(math::flush_tiny(lanes.load(dh.row(index) + i) + lanes.load(dy.row(index) + i)),
                  sum.row(index) + i);
    });
  }
};

// The gradient of StepStart. It runs after the recurrent GEMM has written to `gemm_output()`.
template <class T>
struct StepStartGradient {
  const bool* resets;
  Matrix<T> dh;
  Matrix<T> dc;
  Matrix<const T> h_mask;
  Matrix<T> d_masked_h;
  bool cell_reads_h;  // if so, dh already holds the cell's own part of the gradient

  // The rows from `sequence` on, which is at `row`. `spare` is [batch, h_size], and holds d_masked_h.
  RONDEL_INLINE static StepStartGradient of(const LayerBackward<T>& args, int64_t sequence, int64_t row,
                                            Matrix<T> spare) {
    return {args.resets == nullptr ? nullptr : args.resets + row,
            args.dh.from(sequence),
            args.dc.from(sequence),
            args.h_mask.from(sequence),
            spare.from(sequence),
            args.shape.cell.reads_h};
  }

  RONDEL_INLINE bool is_needed() const { return resets != nullptr || h_mask; }
  RONDEL_INLINE Matrix<T> gemm_output() const { return h_mask ? d_masked_h : dh; }
  RONDEL_INLINE bool adds_to_gemm_output() const { return cell_reads_h && !h_mask; }

  template <class Row>
  RONDEL_INLINE void apply(int64_t index) const {
    using V = typename Row::Value;
    T* const dh_row = dh.row(index);
    if (resets != nullptr && resets[index]) {
      Row::for_each(dh.stride,
                    [&](int64_t i, auto lanes) RONDEL_LAMBDA { lanes.store(V(0.0F), dh_row + i); });
      Row::for_each(dc.stride,
                    [&](int64_t i, auto lanes) RONDEL_LAMBDA { lanes.store(V(0.0F), dc.row(index) + i); });
    } else if (h_mask) {
      Row::for_each(dh.stride, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
        const V through_gemm = lanes.load(d_masked_h.row(index) + i) * lanes.load(h_mask.row(index) + i);
        lanes.store(through_gemm + math::load_if<V>(cell_reads_h, lanes, dh_row, i), dh_row + i);
      });
    }
  }
};

}  // namespace rondel
