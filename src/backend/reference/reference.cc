// The float64 back end: one row at a time, with nothing hoisted, packed or threaded.
#include <algorithm>

#include "backend/backend.h"
#include "backend/step_backward.h"
#include "backend/step_forward.h"
#include "base/arena.h"
#include "math/sample_layout.h"

namespace rondel {
namespace {

using Row = math::ScalarRow<double>;

// y = W x + bias, for W of [outputs, inputs].
void linear(const double* weight, const double* bias, const double* x, int64_t outputs, int64_t inputs,
            double* y) {
  for (int64_t i = 0; i < outputs; ++i) {
    y[i] = bias == nullptr ? 0.0 : bias[i];
    for (int64_t j = 0; j < inputs; ++j) y[i] += weight[i * inputs + j] * x[j];
  }
}

// The gradient of `linear`. Adds to each of d_weight, d_bias and dx that is not null.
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

void clear(double* values, int64_t size) {
  if (values != nullptr) std::fill_n(values, size, 0.0);
}

// One row's values or their gradients. With a stride of 0, each matrix serves every sequence.
struct RowScratch {
  Matrix<double> input;
  Matrix<double> recurrent;
  Matrix<double> unprojected;
  Matrix<double> h;
  Matrix<double> norm_terms;

  RowScratch(const LayerShape& shape, Arena<double>&& arena) : RowScratch(shape, arena) {}
  RowScratch(const LayerShape& shape, Arena<double>& arena)
      : input{arena.take(shape.saved())},
        recurrent{arena.take(shape.gates())},
        unprojected{arena.take(shape.hidden)},
        h{arena.take(shape.h_size())},
        norm_terms{arena.take(2 * shape.normed_size())} {}

  static int64_t size(const LayerShape& shape) {
    Arena<double> counter;
    RowScratch(shape, counter);
    return counter.used;
  }
};

template <class Cell>
void forward_row(const LayerForward<double>& args, const RowScratch& scratch, int64_t sequence, int64_t row) {
  const LayerShape& shape = args.shape;
  const LayerWeights<const double> weights = without_norms(shape, args.weights);
  const LayerNorms<double> norms(shape, args.weights);
  const auto start = StepStart<double>::of(args, sequence, row, scratch.h);
  start.apply<Row>(0);
  linear(weights.ih, weights.bias_ih, args.x.row(row), shape.gates(), shape.input, scratch.input.data);
  linear(weights.hh, weights.bias_hh, start.recurrent_input().data, shape.gates(), shape.h_size(),
         scratch.recurrent.data);
  const auto cell =
      CellRows<double>::of(args, norms, sequence, row, scratch.input, scratch.recurrent, scratch.unprojected);
  cell.apply<Cell, Row>(0);
  if (shape.projection > 0) {
    linear(weights.hr, nullptr, cell.y.data, shape.projection, shape.hidden, start.h.data);
    std::copy_n(start.h.data, shape.projection, args.y.row(row));
  }
}

template <class Cell>
void backward_row(const LayerBackward<double>& args, const RowScratch& scratch, int64_t sequence,
                  int64_t row) {
  const LayerShape& shape = args.shape;
  const LayerWeights<double> d_weights = without_norms(shape, args.d_weights);
  const LayerNorms<double> norms(shape, args.weights);
  if (shape.projection > 0) {
    ProjectedGradient<double>{args.dh.from(sequence), args.dy.from(row), scratch.h}.apply<Row>(0);
    clear(scratch.unprojected.data, shape.hidden);
    linear_backward(args.weights.hr, args.tape.unprojected.row(row), scratch.h.data, shape.projection,
                    shape.hidden, d_weights.hr, nullptr, scratch.unprojected.data);
  }
  const Matrix<double> d_recurrent = shape.summed_gates() < shape.gates() ? scratch.recurrent : scratch.input;
  CellGradientRows<double>::of(args, norms, sequence, row, scratch.unprojected, scratch.input, d_recurrent,
                               scratch.norm_terms)
      .apply<Cell, Row>(0);
  norms.for_each_gradient(args.d_weights, [&](int64_t column, int64_t size, double* gradient) {
    add_on_host(scratch.norm_terms.data + column, gradient, {0, size});
  });

  double* const dx = args.dx.from(row).data;
  clear(dx, shape.input);
  linear_backward(args.weights.ih, args.x.row(row), scratch.input.data, shape.gates(), shape.input,
                  d_weights.ih, d_weights.bias_ih, dx);
  const auto start = StepStartGradient<double>::of(args, sequence, row, scratch.h);
  if (!start.adds_to_gemm_output()) clear(start.gemm_output().data, shape.h_size());
  linear_backward(args.weights.hh, args.recurrent_inputs().row(row), d_recurrent.data, shape.gates(),
                  shape.h_size(), d_weights.hh, d_weights.bias_hh, start.gemm_output().data);
  start.apply<Row>(0);
}

void forward(const LayerForward<double>& args, double* block, const WorkerContext& workers) {
  if (workers.rank != 0) return;
  const RowScratch scratch(args.shape, {block});
  math::visit_cell(args.shape.mode, [&]<class Cell>(Cell) {
    for_each_row(args.schedule, args.reverse, [&](int64_t /*step*/, int64_t sequence, int64_t row) {
      forward_row<Cell>(args, scratch, sequence, row);
    });
  });
}

void backward(const LayerBackward<double>& args, double* block, const WorkerContext& workers) {
  if (workers.rank != 0) return;
  const LayerShape& shape = args.shape;
  for_each_weight(shape, args.d_weights,
                  [](std::string_view, double* gradient, int64_t rows, int64_t columns) {
                    clear(gradient, rows * std::max<int64_t>(columns, 1));
                  });
  const RowScratch scratch(shape, {block});
  math::visit_cell(shape.mode, [&]<class Cell>(Cell) {
    for_each_row(args.schedule, !args.reverse, [&](int64_t /*step*/, int64_t sequence, int64_t row) {
      backward_row<Cell>(args, scratch, sequence, row);
    });
  });
}

void sample(const math::SampleArgs& args, Interval elements) {
  math::visit_any_rule(args, [&](const auto& rule) {
    for (int64_t i = elements.begin; i < elements.end; ++i) math::sample_element(args, rule, i);
  });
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
                                           .sample = sample,
                                           .gather = gather_on_host,
                                           .add = add_on_host<double>};
  return backend;
}

}  // namespace rondel
