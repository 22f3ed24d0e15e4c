// What happens to one sequence in one forward step, apart from the GEMMs, written over any back end's Row.
//
// In each struct all the matrices start at the same sequence, and `index` counts sequences from there.
#pragma once

#include <initializer_list>

#include "backend/layer.h"
#include "backend/norms.h"
#include "math/cells/cells.h"
#include "math/row.h"

namespace rondel {

// The work before the recurrent GEMM: resets the state, records it on the tape, and masks the GEMM's input.
template <class T>
struct StepStart {
  const bool* resets;
  Matrix<T> h;
  Matrix<T> c;
  Matrix<const T> h_mask;
  Matrix<T> masked_h;
  Matrix<T> tape_h;
  Matrix<T> tape_c;

  // The rows from `sequence` on, which is at `row`. `spare` is [batch, h_size], and holds masked_h if
  // there is no tape.
  RONDEL_INLINE static StepStart of(const LayerForward<T>& args, int64_t sequence, int64_t row,
                                    Matrix<T> spare) {
    return {args.resets == nullptr ? nullptr : args.resets + row,
            args.h.from(sequence),
            args.c.from(sequence),
            args.h_mask.from(sequence),
            args.tape.saved ? args.tape.masked_h.from(row) : spare.from(sequence),
            args.tape.h.from(row),
            args.tape.c.from(row)};
  }

  RONDEL_INLINE Matrix<const T> recurrent_input() const { return h_mask ? masked_h : h; }

  template <class Row>
  RONDEL_INLINE void apply(int64_t index) const {
    using V = typename Row::Value;
    const bool resets_here = resets != nullptr && resets[index];
    const auto start = [&](Matrix<T> state, Matrix<T> tape, Matrix<const T> mask) RONDEL_LAMBDA {
      Row::for_each(state.stride, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
        const V value = math::load_if<V>(!resets_here, lanes, state.row(index), i);
        if (resets_here) lanes.store(value, state.row(index) + i);
        if (tape) lanes.store(value, tape.row(index) + i);
        if (mask) lanes.store(value * lanes.load(mask.row(index) + i), masked_h.row(index) + i);
      });
    };
    start(h, tape_h, h_mask);
    start(c, tape_c, {});
  }
};

// From the results of the two GEMMs to the new state: `normalize` if the layer has norms,
// `activate`, then `update`.
template <class T>
struct CellRows {
  int64_t hidden;
  int64_t units;        // the hidden units to work on: all, unless `keep_units` was called
  Matrix<T> input;      // W_ih x, with the bias unless there is a norm
  Matrix<T> recurrent;  // W_hh h, with the bias unless there is a norm; overwritten
  Matrix<T> saved;      // may be `input`
  Matrix<T> h;          // the state; absent with a projection, which makes the new h
  Matrix<T> c;
  Matrix<T> y;
  Matrix<T> c_sequence;
  Matrix<T> norm_tape;
  const LayerNorms<T>* norms;  // null for none

  // The rows from `sequence` on, which is at `row`. `inputs` and `recurrents` already start at that sequence.
  // With a projection, y goes to the tape, or to `spare_y` if there is no tape.
  RONDEL_INLINE static CellRows of(const LayerForward<T>& args, const LayerNorms<T>& layer_norms,
                                   int64_t sequence, int64_t row, Matrix<T> inputs, Matrix<T> recurrents,
                                   Matrix<T> spare_y) {
    const LayerTape<T>& tape = args.tape;
    const bool projects = args.shape.projection > 0;
    return {args.shape.hidden,
            args.shape.hidden,
            inputs,
            recurrents,
            tape.saved ? tape.saved.from(row) : inputs,
            projects ? Matrix<T>{} : args.h.from(sequence),
            args.c.from(sequence),
            !projects    ? args.y.from(row)
            : tape.saved ? tape.unprojected.from(row)
                         : spare_y.from(sequence),
            args.c_sequence.from(row),
            tape.norms.from(row),
            args.shape.layer_norm ? &layer_norms : nullptr};
  }

  // Restricts the work to `count` hidden units from `first`. Not for layers with norms,
  // which need whole rows.
  RONDEL_INLINE void keep_units(int64_t first, int64_t count) {
    units = count;
    for (Matrix<T>* const each : {&input, &recurrent, &saved, &h, &c, &y, &c_sequence})
      *each = each->from(0, first);
  }

  template <class Row>
  RONDEL_INLINE void apply_norm(NormedPart part, int64_t index, const T* x, T* result) const {
    T* const tape = norm_tape.from(index).data;
    norms->parts[part].template forward<Row>(x, result,
                                             tape == nullptr ? nullptr : tape + norms->column(part),
                                             tape == nullptr ? nullptr : tape + norms->width() + part);
  }

  template <class Row>
  RONDEL_INLINE void normalize(int64_t index) const {
    apply_norm<Row>(kNormedInput, index, input.row(index), input.row(index));
    apply_norm<Row>(kNormedRecurrent, index, recurrent.row(index), recurrent.row(index));
  }

  template <class Cell, class Row>
  RONDEL_INLINE void activate(int64_t index) const {
    using V = typename Row::Value;
    const int64_t width = hidden;
    const T* const input_row = input.row(index);
    const T* const recurrent_row = recurrent.row(index);
    T* const saved_row = saved.row(index);
    Row::for_each(units, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
      V inputs[Cell::kGates];
      V recurrents[Cell::kGates];
      V values[Cell::kSaved];
      math::load_blocks(lanes, input_row + unit, width, inputs);
      math::load_blocks(lanes, recurrent_row + unit, width, recurrents);
      Cell::activate(inputs, recurrents, values);
      math::store_blocks(lanes, values, saved_row + unit, width);
    });
  }

  template <class Cell, class Row, bool Normed>
  RONDEL_INLINE void update(int64_t index) const {
    using V = typename Row::Value;
    const int64_t width = hidden;
    const T* const saved_row = saved.row(index);
    T* const y_row = y.row(index);
    T* const h_row = h ? h.row(index) : y_row;
    T* const c_row = c.row(index);
    const auto for_each_unit = [&](const auto& body) RONDEL_LAMBDA {
      Row::for_each(units, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
        V values[Cell::kSaved];
        math::load_blocks(lanes, saved_row + unit, width, values);
        body(values, unit, lanes);
      });
    };
    const auto store_h = [&](V value, int64_t unit, auto lanes) RONDEL_LAMBDA {
      lanes.store(value, h_row + unit);
      lanes.store(value, y_row + unit);
    };
    if constexpr (Normed && Cell::kHasC) {
      for_each_unit([&](const V* values, int64_t unit, auto lanes) RONDEL_LAMBDA {
        lanes.store(Cell::next_c(values, lanes.load(c_row + unit)), c_row + unit);
      });
      T* const normed_c = recurrent.row(index);
      apply_norm<Row>(kNormedC, index, c_row, normed_c);
      for_each_unit([&](const V* values, int64_t unit, auto lanes) RONDEL_LAMBDA {
        store_h(Cell::output(values, lanes.load(normed_c + unit)), unit, lanes);
      });
    } else {
      for_each_unit([&](const V* values, int64_t unit, auto lanes) RONDEL_LAMBDA {
        const math::CellState<V> state =
            Cell::update(values, {math::load_if<V>(Cell::kReadsH, lanes, h_row, unit),
                                  math::load_if<V>(Cell::kHasC, lanes, c_row, unit)});
        if constexpr (Cell::kHasC) lanes.store(state.c, c_row + unit);
        store_h(state.h, unit, lanes);
      });
    }
    if (!Cell::kHasC || !c_sequence) return;
    Row::for_each(units, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
      lanes.store(lanes.load(c_row + unit), c_sequence.row(index) + unit);
    });
  }

  // Runs all three passes for one sequence.
  template <class Cell, class Row>
  RONDEL_INLINE void apply(int64_t index) const {
    if (norms != nullptr) normalize<Row>(index);
    activate<Cell, Row>(index);
    norms != nullptr ? update<Cell, Row, true>(index) : update<Cell, Row, false>(index);
  }
};

}  // namespace rondel
