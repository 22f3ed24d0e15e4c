// The backward time loop. The gate gradients of a run of steps go to scratch memory, and feed the
// gradients of the input and the weights while they are in cache. The tape is only read.
#include "backend/cpu/kernels.h"
#include "backend/cpu/time_loop.h"
#include "backend/cpu/vector_row.h"
#include "backend/cpu/weight_gradients.h"
#include "backend/step_backward.h"
#include "base/arena.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// The most rows in a run. Weight gradients are summed run by run, so this limit is part of the summation
// order: it may depend on the layer's shape, but never on the instruction set or the threads. Wide layers
// take longer runs, since each run reads and writes all their weight gradients.
int64_t backward_run_limit(const LayerShape& shape) {
  return shape.all_weights() > (1 << 20) ? 3 * kSumBlock : kSumBlock;
}

// The right-hand sides of the GEMMs, for runs of `rows` rows.
struct BackwardOperands {
  Operand ih;
  Operand hh;
  Operand hr;
  Operand x;
  Operand h;
  Operand unprojected;

  BackwardOperands(const LayerShape& shape, const LayerWeights<const float>& weights, int64_t rows)
      : ih{shape.gates(), shape.input, {weights.ih, shape.input}},
        hh{shape.gates(), shape.h_size(), {weights.hh, shape.h_size()}},
        hr{shape.projection, shape.unprojected_size(), {weights.hr, shape.hidden}},
        x{rows, shape.input},
        h{rows, shape.h_size()},
        unprojected{rows, shape.unprojected_size()} {}
};

struct BackwardScratch {
  Matrix<float> d_input;        // [run rows, gates]
  Matrix<float> d_recurrent;    // aliases d_input if all the cell's gates are summed
  Matrix<float> d_projected;    // [run rows, projection]
  Matrix<float> d_unprojected;  // [batch, unprojected_size]
  Matrix<float> d_masked_h;     // [batch, masked_size]
  Matrix<float> norm_terms;     // [run rows, 2 * normed_size]
  // The operands, packed.
  float* x;
  float* h;
  float* unprojected;
  float* hh;
  float* hr;
  float* ih;
  Matrix<float> per_thread;

  BackwardScratch(const LayerShape& shape, const Schedule& schedule, int threads, Arena<float>& arena) {
    const int64_t rows = run_capacity(schedule, backward_run_limit(shape));
    const BackwardOperands sizes(shape, {}, rows);
    d_input = arena.take_padded(rows, shape.gates());
    d_recurrent = shape.summed_gates() < shape.gates() ? arena.take_padded(rows, shape.gates()) : d_input;
    d_projected = arena.take_dense(rows, shape.projection);
    d_unprojected = arena.take_dense(schedule.batch, shape.unprojected_size());
    d_masked_h = arena.take_dense(schedule.batch, shape.masked_size());
    norm_terms = arena.take_dense(rows, 2 * shape.normed_size());
    x = arena.take(sizes.x.packed_size());
    h = arena.take(sizes.h.packed_size());
    unprojected = arena.take(sizes.unprojected.packed_size());
    hh = arena.take(sizes.hh.packed_size());
    hr = arena.take(sizes.hr.packed_size());
    ih = arena.take(sizes.ih.packed_size());
    per_thread = arena.take_dense(threads, run_gradient_scratch(rows));
  }
};

template <class Cell, bool Normed>
void differentiate_cell(const CellGradientRows<float>& all_rows, Interval range) {
  const CellGradientRows<float> rows = all_rows;  // a copy, which the stores cannot alias
  for (int64_t row = range.begin; row < range.end; ++row) rows.differentiate<Cell, VectorRow, Normed>(row);
}

class BackwardLoop {
 public:
  BackwardLoop(const LayerBackward<float>& args, Arena<float> arena, const WorkerContext& workers)
      : args_(args),
        workers_(workers),
        operands_(args.shape, args.weights, 0),
        norms_(args.shape, args.weights),
        scratch_(args.shape, args.schedule, workers.size, arena),
        differentiate_cell_(math::visit_cell(args.shape.mode, [&]<class Cell>(Cell) {
          return args.shape.layer_norm ? &differentiate_cell<Cell, true> : &differentiate_cell<Cell, false>;
        })) {}

  void run() {
    pack_weights();
    bool first_run = true;
    for_each_run(args_.shape, args_.schedule, !args_.reverse, backward_run_limit(args_.shape), workers_,
                 [&](const Run& run) {
                   workers_.sync();
                   take_steps(run);
                   pack_inputs(run.rows);
                   workers_.sync();
                   finish_run(run.rows, first_run);
                   first_run = false;
                 });
  }

 private:
  // Skips a weight that is used in only one GEMM of a few rows, where packing would not pay.
  void pack_weights() {
    constexpr int64_t few_rows = 32;
    const bool many_rows = args_.schedule.rows() > few_rows;
    if (args_.dx && many_rows) pack_share(operands_.ih, scratch_.ih, workers_);
    if (args_.schedule.steps > 1 || (args_.wants_dh && many_rows))
      pack_share(operands_.hh, scratch_.hh, workers_);
    if (args_.schedule.steps > 1 || many_rows) pack_share(operands_.hr, scratch_.hr, workers_);
  }

  void take_steps(const Run& run) const {
    const Schedule& schedule = args_.schedule;
    const StepShare share = share_steps(args_.shape, schedule, run, workers_);
    const int64_t last_step = args_.reverse ? schedule.steps - 1 : 0;
    for (int64_t index = 0; index < run.steps.size(); ++index) {
      const int64_t step = run.step(index);
      for_each_block(share.sequences.below(schedule.live(step)), [&](Interval block) RONDEL_LAMBDA {
        const int64_t row = schedule.start(step) + block.begin;
        const int64_t run_row = row - run.rows.begin;
        form_gate_gradients(block, row, run_row, share.workers);
        if (step == last_step && !args_.wants_dh) return;
        const auto start = StepStartGradient<float>::of(args_, block.begin, row, scratch_.d_masked_h);
        Prefetcher prefetcher =
            prefetcher_for(args_.tape, args_.dy, args_.shape.h_size(), rows_after(step, block, share));
        multiply_columns(
            {block.size(), scratch_.d_recurrent.from(run_row), operands_.hh, start.gemm_output(),
             start.adds_to_gemm_output() ? start.dh : Matrix<float>{}, step % 2 == 1, &prefetcher},
            share.workers);
        share.workers.sync();
        if (!start.is_needed()) return;
        const Interval mine = share.workers.share(block.size());
        for (int64_t i = mine.begin; i < mine.end; ++i) start.apply<VectorRow>(i);
        share.workers.sync();
      });
    }
  }

  // Estimates the rows of this thread's next cell pass, for prefetching: its next block, or the next step.
  Interval rows_after(int64_t step, Interval block, const StepShare& share) const {
    const Schedule& schedule = args_.schedule;
    int64_t first = block.end;
    if (first >= std::min(share.sequences.end, schedule.live(step))) {
      step += args_.reverse ? 1 : -1;
      if (step < 0 || step == schedule.steps) return {};
      first = share.sequences.begin;
    }
    const int64_t row = schedule.start(step) + first;
    return Interval{row, row + block.size()}
        .below(schedule.start(step + 1))
        .piece(share.workers.rank, share.workers.size);
  }

  // Computes the gate gradients of the sequences in `block`. The first is at `row` of the tape and at
  // `run_row` of the run.
  void form_gate_gradients(Interval block, int64_t row, int64_t run_row, const WorkerContext& workers) const {
    const LayerShape& shape = args_.shape;
    const Interval mine = workers.share(block.size());
    const auto cell = CellGradientRows<float>::of(
        args_, norms_, block.begin, row, scratch_.d_unprojected, scratch_.d_input.from(run_row),
        scratch_.d_recurrent.from(run_row), scratch_.norm_terms.from(run_row));
    if (shape.projection > 0) {
      const ProjectedGradient<float> projected{args_.dh.from(block.begin), args_.dy.from(row),
                                               scratch_.d_projected.from(run_row)};
      for (int64_t i = mine.begin; i < mine.end; ++i) projected.apply<VectorRow>(i);
      workers.sync();
      multiply_columns({block.size(), projected.sum, operands_.hr, cell.dh}, workers);
      workers.sync();
    }
    differentiate_cell_(cell, mine);
    workers.sync();
  }

  void pack_inputs(Interval rows) {
    const auto pack_rows = [&](const float* wanted, Operand& operand, Matrix<const float> source,
                               float* packed) {
      operand.depth = rows.size();
      operand.source = source.from(rows.begin);
      if (wanted != nullptr) pack_share(operand, packed, workers_);
    };
    pack_rows(args_.d_weights.ih, operands_.x, args_.x, scratch_.x);
    pack_rows(args_.d_weights.hh, operands_.h, args_.recurrent_inputs(), scratch_.h);
    pack_rows(args_.d_weights.hr, operands_.unprojected, args_.tape.unprojected, scratch_.unprojected);
  }

  void finish_run(Interval rows, bool first_run) const {
    const LayerShape& shape = args_.shape;
    const LayerWeights<float> wanted = without_norms(shape, args_.d_weights);
    if (args_.dx)
      multiply_share({rows.size(), scratch_.d_input, operands_.ih, args_.dx.from(rows.begin)}, workers_);

    const auto from = [&](Matrix<const float> d_output, Interval outputs) {
      return RunGradient{rows.size(), d_output, outputs.piece(workers_.rank, workers_.size, kLineFloats),
                         first_run, scratch_.per_thread.row(workers_.rank)};
    };
    const LinearGradient input{operands_.x, wanted.ih, wanted.bias_ih};
    const LinearGradient recurrent{operands_.h, wanted.hh, wanted.bias_hh};
    const Interval others{shape.summed_gates(), shape.gates()};
    add_weight_gradients(from(scratch_.d_input, {0, others.begin}), {input, recurrent});
    add_weight_gradients(from(scratch_.d_input, others), {input});
    add_weight_gradients(from(scratch_.d_recurrent, others), {recurrent});
    add_weight_gradients(from(scratch_.d_projected, {0, shape.projection}),
                         {{operands_.unprojected, wanted.hr, nullptr}});
    norms_.for_each_gradient(args_.d_weights, [&](int64_t column, int64_t size, float* gradient) {
      add_weight_gradients(from(scratch_.norm_terms.from(0, column), {0, size}), {{{}, nullptr, gradient}});
    });
  }

  const LayerBackward<float>& args_;
  const WorkerContext& workers_;
  BackwardOperands operands_;
  LayerNorms<float> norms_;
  BackwardScratch scratch_;
  void (*differentiate_cell_)(const CellGradientRows<float>&, Interval);
};

}  // namespace

int64_t backward_scratch(const LayerShape& shape, const Schedule& schedule, int threads) {
  Arena<float> counter;
  BackwardScratch(shape, schedule, threads, counter);
  return counter.used;
}

void backward(const LayerBackward<float>& args, float* scratch, const WorkerContext& workers) {
  BackwardLoop(args, {scratch}, workers).run();
}

}  // namespace rondel::cpu::RONDEL_ISA
