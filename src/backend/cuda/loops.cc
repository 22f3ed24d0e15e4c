// The GPU's time loops. GEMMs that do not depend on the previous step are done for all steps at once, and
// each step is then one GEMM and one kernel.
#include "backend/cuda/loops.h"

#include "backend/cuda/launcher.h"
#include "base/arena.h"

namespace rondel::cuda {
namespace {

// A row-major matrix, to be used as it is or transposed.
struct Factor {
  Matrix<const float> matrix;
  bool transposed = false;
};

// out [rows, columns] = left [rows, depth] * right [depth, columns]. cuBLAS is column-major, and so sees each
// matrix as its transpose; the factors therefore change places.
void multiply(int64_t rows, int64_t columns, int64_t depth, Factor left, Factor right, Matrix<float> out,
              bool adds = false) {
  if (!out || columns == 0) return;
  gemm({right.transposed, left.transposed, columns, rows, depth, right.matrix.data, right.matrix.stride,
        left.matrix.data, left.matrix.stride, adds ? 1.0F : 0.0F, out.data, out.stride});
}

// Collects stages into one kernel, which is launched when a GEMM needs their results.
template <class Kernel>
struct Pending {
  const Kernel empty;
  Kernel kernel = empty;

  void flush() {
    launch_rows(kernel);
    kernel = empty;
  }
};

struct ForwardScratch {
  Matrix<float> input;  // [rows, saved]
  Matrix<float> recurrent;
  Matrix<float> unprojected;
  Matrix<float> masked_h;

  ForwardScratch(const LayerShape& shape, const Schedule& schedule, Arena<float>& arena)
      : input(arena.take_dense(schedule.rows(), shape.saved())),
        recurrent(arena.take_dense(schedule.batch, shape.gates())),
        unprojected(arena.take_dense(schedule.batch, shape.unprojected_size())),
        masked_h(arena.take_dense(schedule.batch, shape.masked_size())) {}
};

struct BackwardScratch {
  Matrix<float> d_input;  // these four have all the rows
  Matrix<float> d_recurrent;
  Matrix<float> d_projected;
  Matrix<float> norm_terms;
  Matrix<float> d_unprojected;
  Matrix<float> d_masked_h;
  Matrix<float> ones;  // one row of `rows`

  BackwardScratch(const LayerShape& shape, const Schedule& schedule, Arena<float>& arena)
      : d_input(arena.take_dense(schedule.rows(), shape.gates())),
        d_recurrent(shape.summed_gates() < shape.gates() ? arena.take_dense(schedule.rows(), shape.gates())
                                                         : d_input),
        d_projected(arena.take_dense(schedule.rows(), shape.projection)),
        norm_terms(arena.take_dense(schedule.rows(), 2 * shape.normed_size())),
        d_unprojected(arena.take_dense(schedule.batch, shape.unprojected_size())),
        d_masked_h(arena.take_dense(schedule.batch, shape.masked_size())),
        ones(arena.take_dense(1, schedule.rows())) {}
};

void form_input_and_weight_gradients(const LayerBackward<float>& args, const BackwardScratch& work,
                                     const LayerNorms<float>& norms) {
  const LayerShape& shape = args.shape;
  const int64_t rows = args.schedule.rows();
  const LayerWeights<float> wanted = without_norms(shape, args.d_weights);
  multiply(rows, shape.input, shape.gates(), {work.d_input}, {{args.weights.ih, shape.input}}, args.dx);

  const auto weight = [&](Matrix<const float> d_output, int64_t outputs, Matrix<const float> input,
                          int64_t inputs, float* gradient) {
    multiply(outputs, inputs, rows, {d_output, true}, {input}, {gradient, inputs});
  };
  weight(work.d_input, shape.gates(), args.x, shape.input, wanted.ih);
  weight(work.d_recurrent, shape.gates(), args.recurrent_inputs(), shape.h_size(), wanted.hh);
  weight(work.d_projected, shape.projection, args.tape.unprojected, shape.hidden, wanted.hr);

  launch_elements(AddElements{rows, nullptr, work.ones.data});
  const auto sum_rows = [&](Matrix<const float> terms, int64_t size, float* gradient) {
    multiply(1, size, rows, {work.ones}, {terms}, {gradient, size});
  };
  sum_rows(work.d_input, shape.gates(), wanted.bias_ih);
  sum_rows(work.d_recurrent, shape.gates(), wanted.bias_hh);
  norms.for_each_gradient(args.d_weights, [&](int64_t column, int64_t size, float* gradient) {
    sum_rows(work.norm_terms.from(0, column), size, gradient);
  });
}

template <class T>
void gather_as(const Gather& args, const int64_t* index) {
  const int64_t width = args.row_bytes / int64_t{sizeof(T)};
  launch_elements(GatherElements<T>{args.rows.size() * width, width, static_cast<const T*>(args.from), index,
                                    static_cast<T*>(args.to) + args.rows.begin * width});
}

}  // namespace

int64_t forward_scratch(const LayerShape& shape, const Schedule& schedule, bool /*packed*/) {
  Arena<float> counter;
  ForwardScratch(shape, schedule, counter);
  return counter.used;
}

void forward(const LayerForward<float>& args, float* scratch, const WorkerContext& /*workers*/) {
  const LayerShape& shape = args.shape;
  Arena<float> arena{scratch};
  const ForwardScratch work(shape, args.schedule, arena);
  const LayerNorms<float> norms(shape, args.weights);
  const LayerWeights<const float> weights = without_norms(shape, args.weights);
  multiply(args.schedule.rows(), shape.gates(), shape.input, {args.x}, {{weights.ih, shape.input}, true},
           work.input);

  Pending<ForwardStep> pending{{shape.mode, shape.gates(), norms, weights.bias_ih, weights.bias_hh}};
  for_each_step(args.schedule, args.reverse, [&](int64_t /*step*/, int64_t row, int64_t live) {
    const auto start = StepStart<float>::of(args, 0, row, work.masked_h);
    pending.kernel.start = {live, start};
    pending.flush();
    multiply(live, shape.gates(), shape.h_size(), {start.recurrent_input()},
             {{weights.hh, shape.h_size()}, true}, work.recurrent);
    const auto cell =
        CellRows<float>::of(args, norms, 0, row, work.input.from(row), work.recurrent, work.unprojected);
    pending.kernel.cell = {live, cell};
    if (shape.projection == 0) return;
    pending.flush();
    multiply(live, shape.projection, shape.hidden, {cell.y}, {{weights.hr, shape.hidden}, true},
             args.y.from(row));
    pending.kernel.projected = {live, {args.y.from(row), args.h}};
  });
  pending.flush();
}

int64_t backward_scratch(const LayerShape& shape, const Schedule& schedule, int /*threads*/) {
  Arena<float> counter;
  BackwardScratch(shape, schedule, counter);
  return counter.used;
}

void backward(const LayerBackward<float>& args, float* scratch, const WorkerContext& /*workers*/) {
  const LayerShape& shape = args.shape;
  Arena<float> arena{scratch};
  const BackwardScratch work(shape, args.schedule, arena);
  const LayerNorms<float> norms(shape, args.weights);

  Pending<BackwardStep> pending{{shape.mode, shape.gates(), norms}};
  const int64_t last_step = args.reverse ? args.schedule.steps - 1 : 0;
  for_each_step(args.schedule, !args.reverse, [&](int64_t step, int64_t row, int64_t live) {
    const auto cell =
        CellGradientRows<float>::of(args, norms, 0, row, work.d_unprojected, work.d_input.from(row),
                                    work.d_recurrent.from(row), work.norm_terms.from(row));
    if (shape.projection > 0) {
      pending.kernel.projected = {live, {args.dh, args.dy.from(row), work.d_projected.from(row)}};
      pending.flush();
      multiply(live, shape.hidden, shape.projection, {work.d_projected.from(row)},
               {{args.weights.hr, shape.hidden}}, cell.dh);
    }
    pending.kernel.cell = {live, cell};
    pending.flush();
    if (step == last_step && !args.wants_dh) return;
    const auto start = StepStartGradient<float>::of(args, 0, row, work.d_masked_h);
    multiply(live, shape.h_size(), shape.gates(), {cell.d_recurrent}, {{args.weights.hh, shape.h_size()}},
             start.gemm_output(), start.adds_to_gemm_output());
    if (start.is_needed()) pending.kernel.start = {live, start};
  });
  pending.flush();
  form_input_and_weight_gradients(args, work, norms);
}

void sample(const math::SampleArgs& sample, Interval elements) {
  launch_elements(SampleElements{elements.size(), elements.begin, sample});
}

void gather(const Gather& args) {
  const int64_t skipped = args.rows.begin * args.row_bytes;
  const int64_t nbytes = args.rows.size() * args.row_bytes;
  std::byte* const to = static_cast<std::byte*>(args.to) + skipped;
  if (args.from == nullptr) return clear(nbytes, to);
  if (args.index == nullptr) return copy(static_cast<const std::byte*>(args.from) + skipped, nbytes, to);
  const int64_t index_bytes = args.rows.size() * int64_t{sizeof(int64_t)};
  const std::shared_ptr<std::byte> index = scratch(index_bytes);
  copy(args.index + args.rows.begin, index_bytes, index.get());
  (args.row_bytes % 4 == 0 ? gather_as<uint32_t>
                           : gather_as<uint8_t>)(args, reinterpret_cast<const int64_t*>(index.get()));
}

void add(const float* from, float* to, Interval elements) {
  launch_elements(AddElements{elements.size(), from + elements.begin, to + elements.begin});
}

}  // namespace rondel::cuda
