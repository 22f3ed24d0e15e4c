#include "backend/cpu/narrow_loop.h"

#include "backend/cpu/tile.h"
#include "math/cells/cells.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

constexpr int64_t kMostUnits = 32;  // past which the GEMM has enough independent sums to be as fast
constexpr int64_t kMostGates = 4;
constexpr int64_t kFewInputs = 4;
// With fewer steps, laying out the weights costs more than it saves.
constexpr int64_t kFewestSteps = 16;
// The vectors of hidden units in a group, which is computed in one pass.
constexpr int kMostVectors = kNativeVectors ? 3 : 1;
// kMostUnits, rounded up to whole groups.
constexpr int64_t kRoom = round_up(kMostUnits, kMostVectors* kLanes);

// These two copy any number of floats. They are off the path from one h to the next, so are not inlined.
__attribute__((noinline)) void load_padded(const float* from, int64_t count, int64_t size, float* to) {
  for (int64_t i = 0; i < size; i += kLanes) {
    const int64_t left = count - i;
    (left >= kLanes ? Vec::load(from + i)
     : left > 0     ? Vec::load_first(from + i, left)
                    : Vec(0.0F))
        .store(to + i);
  }
}

__attribute__((noinline)) void store_some(const float* from, int64_t count, float* to) {
  copy(from, count, to);
}

bool is_packed_float(const Operand& weights) {
  return weights.packed != nullptr && weights.precision == Precision::ieee;
}

// Lays out a GEMM's weights as [group of units, term, gate, unit], and its bias as one more term, with zeros
// for the units past the last.
__attribute__((noinline)) void lay_out(const Gemm& gemm, int64_t hidden, int64_t group, float* to) {
  const Operand& weights = gemm.right;
  alignas(64) float row[kMostGates * kRoom + kPanelWidth];
  for (int64_t k = 0; k <= weights.depth; ++k) {
    const bool is_bias = k == weights.depth;
    for (int64_t column = 0; !is_bias && column < weights.columns; column += kLanes)
      Vec::load(weights.packed + (column / kPanelWidth * weights.depth + k) * kPanelWidth +
                column % kPanelWidth)
          .store(row + column);
    const float* const from = is_bias && gemm.addend ? gemm.addend.data : row;
    const int64_t gates = weights.columns / hidden;
    for (int64_t first = 0; first < hidden; first += group) {
      float* const term = to + (first * (weights.depth + 1) + k * group) * gates;
      for (int64_t gate = 0; gate < gates; ++gate)
        load_padded(from + gate * hidden + first, is_bias && !gemm.addend ? 0 : hidden - first, group,
                    term + gate * group);
    }
  }
}

// A GEMM of one row by weights from `lay_out`, for the group of hidden units from `first` on.
template <int Vectors, int Gates>
RONDEL_INLINE void multiply_row(const float* row, int64_t depth, const float* weights, int64_t first,
                                Vec (&sums)[Vectors][Gates]) {
  constexpr int64_t group = Vectors * kLanes;
  const float* term = weights + first * (depth + 1) * Gates;
  const auto update = [&](const auto& next) RONDEL_LAMBDA {
    unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
      unrolled<Gates>([&](auto gate) RONDEL_LAMBDA {
        sums[v][gate] = next(sums[v][gate], Vec::load(term + gate * group + v * kLanes));
      });
    });
  };
  unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
    unrolled<Gates>([&](auto gate) RONDEL_LAMBDA { sums[v][gate] = Vec(0.0F); });
  });
  for (int64_t k = 0; k < depth; ++k, term += Gates * group) {
    const Vec value(row[k]);
    update([&](Vec sum, Vec weight) RONDEL_LAMBDA { return mul_add(value, weight, sum); });
  }
  update([](Vec sum, Vec bias) RONDEL_LAMBDA { return bias + sum; });
}

template <class Cell, int Vectors>
void take_steps(const LayerForward<float>& args, const Gemm& input, const Gemm& recurrent, const Run& run) {
  constexpr int gates = Cell::kGates;
  static_assert(gates <= kMostGates);
  constexpr int64_t group = Vectors * kLanes;
  const int64_t hidden = args.shape.hidden;
  const int64_t width = round_up(hidden, group);
  const bool is_whole = width == hidden;

  // With few input features the input GEMM is not hoisted. It does not depend on h, so at each step it
  // overlaps the latency of the recurrent GEMM.
  const bool has_few_inputs = input.right.depth <= kFewInputs && is_packed_float(input.right);
  alignas(64) float input_weights[(kFewInputs + 1) * gates * kRoom];
  alignas(64) float weights[(kRoom + 1) * gates * kRoom];
  has_few_inputs ? lay_out(input, hidden, group, input_weights) : multiply(input, {0, gates * hidden});
  lay_out(recurrent, hidden, group, weights);

  alignas(64) float padded[gates * kRoom];
  alignas(64) float h[2][kRoom];
  alignas(64) float c[kRoom];
  alignas(64) float saved[Cell::kSaved][kRoom];
  load_padded(args.h.row(0), hidden, width, h[0]);
  if constexpr (Cell::kHasC) load_padded(args.c.row(0), hidden, width, c);

  const LayerTape<float>& tape = args.tape;
  const int64_t steps = run.steps.size();
  for (int64_t index = 0; index < steps; ++index) {
    const int64_t step = run.step(index);
    const float* const before = h[index % 2];
    float* const after = h[1 - index % 2];
    const float* products = input.out.row(step - run.rows.begin);
    for (int gate = 0; !has_few_inputs && !is_whole && gate < gates; ++gate)
      load_padded(products + gate * hidden, hidden, width, padded + gate * width);
    if (!is_whole) products = padded;
    if (tape.saved) store_some(before, hidden, tape.h.row(step));
    if (Cell::kHasC && tape.saved) store_some(c, hidden, tape.c.row(step));

    for (int64_t first = 0; first < hidden; first += group) {
      Vec given[Vectors][gates];
      if (has_few_inputs) {
        multiply_row(input.left.row(step - run.rows.begin), input.right.depth, input_weights, first, given);
      } else {
        unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
          unrolled<gates>([&](auto gate) RONDEL_LAMBDA {
            given[v][gate] = Vec::load(products + gate * width + first + v * kLanes);
          });
        });
      }
      Vec sums[Vectors][gates];
      multiply_row(before, hidden, weights, first, sums);
      Vec values[Vectors][Cell::kSaved];
      unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { Cell::activate(given[v], sums[v], values[v]); });
      unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
        const int64_t unit = first + v * kLanes;
        const math::CellState<Vec> state = Cell::update(
            values[v], {Vec::load(before + unit), Cell::kHasC ? Vec::load(c + unit) : Vec(0.0F)});
        state.h.store(after + unit);
        if constexpr (Cell::kHasC) state.c.store(c + unit);
        if (is_whole) state.h.store(args.y.row(step) + unit);
        if (tape.saved)
          unrolled<Cell::kSaved>([&](auto k) RONDEL_LAMBDA { values[v][k].store(saved[k] + unit); });
      });
    }
    if (!is_whole) store_some(after, hidden, args.y.row(step));
    if (Cell::kHasC && args.c_sequence) store_some(c, hidden, args.c_sequence.row(step));
    for (int k = 0; tape.saved && k < Cell::kSaved; ++k)
      store_some(saved[k], hidden, tape.saved.row(step) + k * hidden);
  }
  store_some(h[steps % 2], hidden, args.h.row(0));
  if constexpr (Cell::kHasC) store_some(c, hidden, args.c.row(0));
}

}  // namespace

bool suits_narrow_loop(const LayerShape& shape, const Operand& weights, const Run& run) {
  return shape.hidden <= kMostUnits && !shape.layer_norm && run.steps.size() >= kFewestSteps &&
         is_packed_float(weights);
}

void take_narrow_run(const LayerForward<float>& args, const Gemm& input, const Gemm& recurrent,
                     const Run& run) {
  const int64_t all = ceil_div(args.shape.hidden, kLanes);
  const int64_t vectors = ceil_div(all, ceil_div(all, kMostVectors));
  math::visit_cell(args.shape.mode, [&]<class Cell>(Cell) {
    unrolled<kMostVectors>([&](auto fewer) RONDEL_LAMBDA {
      if (vectors == fewer + 1) take_steps<Cell, fewer + 1>(args, input, recurrent, run);
    });
  });
}

}  // namespace rondel::cpu::RONDEL_ISA
