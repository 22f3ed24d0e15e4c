#include "backend/cpu/narrow_loop.h"

#include "backend/cpu/tile.h"
#include "math/cells/cells.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

constexpr int64_t kMostUnits = 48;
constexpr int64_t kFewestSteps = 4;                   // that repay laying out the weights
constexpr int kMostVectors = kNativeVectors ? 3 : 1;  // of units, that are worked on together
static_assert(kMostUnits % (kMostVectors * kLanes) == 0, "the units, in whole groups, must fit");

// These two take any count. They are not inlined, as no step waits for them.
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

template <class Cell, int Vectors>
void take_steps(const LayerForward<float>& args, const Operand& operand, const float* bias,
                Matrix<float> inputs, const Run& run) {
  constexpr int gates = Cell::kGates;
  constexpr int64_t group = Vectors * kLanes;
  const int64_t hidden = args.shape.hidden;
  const int64_t width = round_up(hidden, group);
  const bool is_whole = width == hidden;

  // The weights as [group of units, term, gate, unit], with zeros for the units past the last.
  alignas(64) float weights[kMostUnits * gates * kMostUnits];
  alignas(64) float row[gates * kMostUnits + kPanelWidth];
  for (int64_t k = 0; k < hidden; ++k) {
    for (int64_t column = 0; column < gates * hidden; column += kLanes)
      Vec::load(operand.packed + (column / kPanelWidth * hidden + k) * kPanelWidth + column % kPanelWidth)
          .store(row + column);
    for (int64_t first = 0; first < hidden; first += group) {
      for (int gate = 0; gate < gates; ++gate)
        load_padded(row + gate * hidden + first, hidden - first, group,
                    weights + (first * hidden + k * group) * gates + gate * group);
    }
  }
  alignas(64) float biases[gates][kMostUnits];
  alignas(64) float h[2][kMostUnits];
  alignas(64) float c[kMostUnits];
  alignas(64) float saved[Cell::kSaved][kMostUnits];
  for (int gate = 0; gate < gates; ++gate)
    load_padded(bias == nullptr ? row : bias + gate * hidden, bias == nullptr ? 0 : hidden, width,
                biases[gate]);
  load_padded(args.h.row(0), hidden, width, h[0]);
  if constexpr (Cell::kHasC) load_padded(args.c.row(0), hidden, width, c);

  const LayerTape<float>& tape = args.tape;
  const int64_t steps = run.steps.size();
  for (int64_t index = 0; index < steps; ++index) {
    const int64_t step = run.step(index);
    const float* const before = h[index % 2];
    float* const after = h[1 - index % 2];
    const float* input = inputs.row(step - run.rows.begin);
    for (int gate = 0; !is_whole && gate < gates; ++gate)
      load_padded(input + gate * hidden, hidden, width, row + gate * width);
    if (!is_whole) input = row;
    if (tape.saved) store_some(before, hidden, tape.h.row(step));
    if (Cell::kHasC && tape.saved) store_some(c, hidden, tape.c.row(step));

    for (int64_t first = 0; first < hidden; first += group) {
      Vec sums[Vectors][gates];
      const auto for_each = [](const auto& body) RONDEL_LAMBDA {
        unrolled<Vectors>(
            [&](auto v) RONDEL_LAMBDA { unrolled<gates>([&](auto gate) RONDEL_LAMBDA { body(v, gate); }); });
      };
      for_each([&](auto v, auto gate) RONDEL_LAMBDA { sums[v][gate] = Vec(0.0F); });
      const float* term = weights + first * hidden * gates;
      for (int64_t k = 0; k < hidden; ++k, term += gates * group) {
        const Vec value(before[k]);
        for_each([&](auto v, auto gate) RONDEL_LAMBDA {
          sums[v][gate] = mul_add(value, Vec::load(term + gate * group + v * kLanes), sums[v][gate]);
        });
      }
      Vec values[Vectors][Cell::kSaved];
      unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
        Vec given[gates];
        unrolled<gates>([&](auto gate) RONDEL_LAMBDA {
          given[gate] = Vec::load(input + gate * width + first + v * kLanes);
          sums[v][gate] = Vec::load(biases[gate] + first + v * kLanes) + sums[v][gate];
        });
        Cell::activate(given, sums[v], values[v]);
      });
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
         weights.packed != nullptr && weights.precision == Precision::ieee;
}

void take_narrow_run(const LayerForward<float>& args, const Operand& weights, const float* bias,
                     Matrix<float> inputs, const Run& run) {
  const int64_t all = ceil_div(args.shape.hidden, kLanes);
  const int64_t vectors = ceil_div(all, ceil_div(all, kMostVectors));
  math::visit_cell(args.shape.mode, [&]<class Cell>(Cell) {
    unrolled<kMostVectors>([&](auto fewer) RONDEL_LAMBDA {
      if (vectors == fewer + 1) take_steps<Cell, fewer + 1>(args, weights, bias, inputs, run);
    });
  });
}

}  // namespace rondel::cpu::RONDEL_ISA
