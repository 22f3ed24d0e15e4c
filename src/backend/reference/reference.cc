// The float64 back end: one row at a time, with nothing hoisted, packed or threaded.
#include <algorithm>

#include "backend/backend.h"
#include "math/philox.h"

namespace rondel {
namespace {

// y = W x + bias, for W of [outputs, inputs].
void linear(const double* weight, const double* bias, const double* x, int64_t outputs, int64_t inputs,
            double* y) {
  for (int64_t i = 0; i < outputs; ++i) {
    y[i] = bias == nullptr ? 0.0 : bias[i];
    for (int64_t j = 0; j < inputs; ++j) y[i] += weight[i * inputs + j] * x[j];
  }
}

// Adds to those of the gradients that are not null.
void linear_backward(const double* weight, const double* x, const double* dy, int64_t outputs, int64_t inputs,
                     double* d_weight, double* d_bias, double* dx) {
  for (int64_t i = 0; i < outputs; ++i) {
    if (d_bias != nullptr) d_bias[i] += dy[i];
    for (int64_t j = 0; j < inputs; ++j) {
      if (d_weight != nullptr) d_weight[i * inputs + j] += dy[i] * x[j];
      if (dx != nullptr) dx[j] += dy[i] * weight[i * inputs + j];
    }
  }
}

// Calls body(sequence, row) for every row, in the order of time or against it.
template <class Body>
void for_each_row(const Schedule& schedule, bool descending, const Body& body) {
  for (int64_t index = 0; index < schedule.steps; ++index) {
    const int64_t step = descending ? schedule.steps - 1 - index : index;
    for (int64_t sequence = 0; sequence < schedule.live(step); ++sequence) {
      body(sequence, schedule.start(step) + sequence);
    }
  }
}

// A unit's values lie `hidden` apart.
template <int Count>
void get_blocks(const double* unit, int64_t hidden, double (&values)[Count]) {
  for (int block = 0; block < Count; ++block) values[block] = unit[block * hidden];
}

template <int Count>
void put_blocks(const double (&values)[Count], double* unit, int64_t hidden) {
  for (int block = 0; block < Count; ++block) unit[block * hidden] = values[block];
}

// One row's pre-activations and unprojected output, or their gradients.
struct RowScratch {
  double* input;
  double* recurrent;
  double* unprojected;

  RowScratch(const LayerShape& shape, double* block)
      : input(block), recurrent(input + shape.gates()), unprojected(recurrent + shape.gates()) {}

  static int64_t size(const LayerShape& shape) { return 2 * shape.gates() + shape.hidden; }
};

template <class Cell>
void forward_row(const LayerForward<double>& args, const RowScratch& scratch, int64_t sequence, int64_t row) {
  const LayerShape& shape = args.shape;
  const LayerWeights<const double>& weights = args.weights;
  const LayerTape<double>& tape = args.tape;
  double* const h = args.h.row(sequence);
  double* const c = args.c.row(sequence);
  if (tape.saved) {
    std::copy_n(h, shape.h_size(), tape.h.row(row));
    std::copy_n(c, shape.c_size(), tape.c.row(row));
  }
  linear(weights.ih, weights.bias_ih, args.x.row(row), shape.gates(), shape.input, scratch.input);
  linear(weights.hh, weights.bias_hh, h, shape.gates(), shape.h_size(), scratch.recurrent);
  double* const cell_h = shape.projection > 0 ? scratch.unprojected : h;
  for (int64_t unit = 0; unit < shape.hidden; ++unit) {
    double input[Cell::kGates];
    double recurrent[Cell::kGates];
    double saved[Cell::kSaved];
    get_blocks(scratch.input + unit, shape.hidden, input);
    get_blocks(scratch.recurrent + unit, shape.hidden, recurrent);
    Cell::activate(input, recurrent, saved);
    if (tape.saved) put_blocks(saved, tape.saved.row(row) + unit, shape.hidden);
    const auto state = Cell::update(saved, {Cell::kReadsH ? h[unit] : 0.0, Cell::kHasC ? c[unit] : 0.0});
    cell_h[unit] = state.h;
    if (Cell::kHasC) c[unit] = state.c;
  }
  if (shape.projection > 0) {
    if (tape.saved) std::copy_n(cell_h, shape.hidden, tape.unprojected.row(row));
    linear(weights.hr, nullptr, cell_h, shape.projection, shape.hidden, h);
  }
  std::copy_n(h, shape.h_size(), args.y.row(row));
}

template <class Cell>
void backward_row(const LayerBackward<double>& args, const RowScratch& scratch, int64_t sequence,
                  int64_t row) {
  const LayerShape& shape = args.shape;
  const LayerTape<const double>& tape = args.tape;
  const LayerWeights<double>& d_weights = args.d_weights;
  double* const dh = args.dh.row(sequence);
  double* const dc = args.dc.row(sequence);
  for (int64_t i = 0; i < shape.h_size(); ++i) dh[i] += args.dy.row(row)[i];
  if (shape.projection > 0) {
    std::fill_n(scratch.unprojected, shape.hidden, 0.0);
    linear_backward(args.weights.hr, tape.unprojected.row(row), dh, shape.projection, shape.hidden,
                    d_weights.hr, nullptr, scratch.unprojected);
  } else {
    std::copy_n(dh, shape.hidden, scratch.unprojected);
  }
  std::fill_n(dh, shape.h_size(), 0.0);
  for (int64_t unit = 0; unit < shape.hidden; ++unit) {
    double saved[Cell::kSaved];
    double d_input[Cell::kGates];
    double d_recurrent[Cell::kGates];
    get_blocks(tape.saved.row(row) + unit, shape.hidden, saved);
    const auto d_previous = Cell::backward(
        saved, {Cell::kReadsH ? tape.h.row(row)[unit] : 0.0, Cell::kHasC ? tape.c.row(row)[unit] : 0.0},
        {scratch.unprojected[unit], Cell::kHasC ? dc[unit] : 0.0}, d_input, d_recurrent);
    put_blocks(d_input, scratch.input + unit, shape.hidden);
    std::copy_n(d_input, Cell::kSummedGates, d_recurrent);
    put_blocks(d_recurrent, scratch.recurrent + unit, shape.hidden);
    if (Cell::kReadsH) dh[unit] = d_previous.h;
    if (Cell::kHasC) dc[unit] = d_previous.c;
  }
  double* const dx = args.dx.from(row).data;
  if (dx != nullptr) std::fill_n(dx, shape.input, 0.0);
  linear_backward(args.weights.ih, args.x.row(row), scratch.input, shape.gates(), shape.input, d_weights.ih,
                  d_weights.bias_ih, dx);
  linear_backward(args.weights.hh, tape.h.row(row), scratch.recurrent, shape.gates(), shape.h_size(),
                  d_weights.hh, d_weights.bias_hh, dh);
}

void forward(const LayerForward<double>& args, double* block, const Crew& crew) {
  if (crew.rank != 0) return;
  const RowScratch scratch(args.shape, block);
  math::visit_cell(args.shape.mode, [&]<class Cell>(Cell) {
    for_each_row(args.schedule, args.reverse,
                 [&](int64_t sequence, int64_t row) { forward_row<Cell>(args, scratch, sequence, row); });
  });
}

void backward(const LayerBackward<double>& args, double* block, const Crew& crew) {
  if (crew.rank != 0) return;
  const LayerShape& shape = args.shape;
  const auto clear = [](double* gradient, int64_t size) {
    if (gradient != nullptr) std::fill_n(gradient, size, 0.0);
  };
  clear(args.d_weights.ih, shape.gates() * shape.input);
  clear(args.d_weights.hh, shape.gates() * shape.h_size());
  clear(args.d_weights.bias_ih, shape.gates());
  clear(args.d_weights.bias_hh, shape.gates());
  clear(args.d_weights.hr, shape.projection * shape.hidden);
  const RowScratch scratch(shape, block);
  math::visit_cell(shape.mode, [&]<class Cell>(Cell) {
    for_each_row(args.schedule, !args.reverse,
                 [&](int64_t sequence, int64_t row) { backward_row<Cell>(args, scratch, sequence, row); });
  });
}

void dropout(const DropoutArgs<double>& args) {
  const math::DropoutRule<double> rule(args.p);
  for (int64_t i = args.elements.begin; i < args.elements.end; ++i) {
    const uint64_t block = args.random.offset / 4 + static_cast<uint64_t>(i / 4);
    args.y[i] = args.x[i] * rule.factor(math::philox(args.random.seed, block).word[i % 4]);
  }
}

}  // namespace

const Backend<double>& reference_backend() {
  static constexpr Backend<double> backend{.name = "reference",
                                           .packed_size = nullptr,
                                           .pack = nullptr,
                                           .forward_scratch = [](const LayerShape& shape, const Schedule&,
                                                                 bool) { return RowScratch::size(shape); },
                                           .forward = forward,
                                           .backward_scratch = [](const LayerShape& shape, const Schedule&,
                                                                  int) { return RowScratch::size(shape); },
                                           .backward = backward,
                                           .dropout = dropout};
  return backend;
}

}  // namespace rondel
