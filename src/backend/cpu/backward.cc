// The backward time loop. The gate gradients of a run of steps go to scratch memory, and feed the
// gradients of the input and the weights while they are in cache. The tape is only read.
#include "backend/cpu/kernels.h"
#include "backend/cpu/time_loop.h"
#include "backend/cpu/weight_gradients.h"
#include "base/arena.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Weight gradients are summed run by run, so this is part of the summation order: it may depend on the
// layer's shape, but never on the instruction set or the threads. Wide layers take longer runs, since
// each run reads and writes all their weight gradients.
int64_t run_limit(const LayerShape& shape) {
  return shape.all_weights() > (1 << 20) ? 3 * kSumBlock : kSumBlock;
}

// The right-hand sides of the products, for runs of `rows` rows.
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
  Matrix<float> d_recurrent;    // the same matrix, if all the cell's gates are summed
  Matrix<float> d_projected;    // [run rows, projection]
  Matrix<float> d_unprojected;  // [batch, unprojected_size]
  // The operands, packed.
  float* x;
  float* h;
  float* unprojected;
  float* hh;
  float* hr;
  float* ih;
  Matrix<float> per_thread;

  BackwardScratch(const LayerShape& shape, const Schedule& schedule, int threads, Arena<float>& arena) {
    const int64_t rows = run_capacity(schedule, run_limit(shape));
    const BackwardOperands sizes(shape, {}, rows);
    d_input = arena.take_padded(rows, shape.gates());
    d_recurrent = shape.summed_gates() < shape.gates() ? arena.take_padded(rows, shape.gates()) : d_input;
    d_projected = arena.take_dense(rows, shape.projection);
    d_unprojected = arena.take_dense(schedule.batch, shape.unprojected_size());
    x = arena.take(sizes.x.packed_size());
    h = arena.take(sizes.h.packed_size());
    unprojected = arena.take(sizes.unprojected.packed_size());
    hh = arena.take(sizes.hh.packed_size());
    hr = arena.take(sizes.hr.packed_size());
    ih = arena.take(sizes.ih.packed_size());
    per_thread = arena.take_dense(threads, run_gradient_scratch(rows));
  }
};

// A few sequences at one step. Every matrix starts at the first of them.
struct CellGradientRows {
  int64_t hidden;
  Matrix<const float> saved;
  Matrix<const float> previous_h;
  Matrix<const float> previous_c;
  Matrix<const float> dy;  // added to dh; absent with a projection, which has taken it in already
  Matrix<float> dh;
  Matrix<float> dc;
  Matrix<float> d_input;
  Matrix<float> d_recurrent;
};

template <class Cell>
void differentiate_cell(const CellGradientRows& all_rows, Range range) {
  const CellGradientRows rows = all_rows;  // a copy, which the stores below cannot alias
  const int64_t hidden = rows.hidden;
  for (int64_t row = range.begin; row < range.end; ++row) {
    for_each_vector(hidden, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
      const auto load_if = [&](bool present, Matrix<const float> from) RONDEL_LAMBDA {
        return present ? lanes.load(from.row(row) + unit) : Vec(0.0F);
      };
      Vec saved[Cell::kSaved];
      Vec d_input[Cell::kGates];
      Vec d_recurrent[Cell::kGates];
      load_blocks(lanes, rows.saved.row(row) + unit, hidden, saved);
      const Vec dh = load_if(true, rows.dh) + load_if(static_cast<bool>(rows.dy), rows.dy);
      const math::CellState<Vec> d_previous = Cell::backward(
          saved, {load_if(Cell::kReadsH, rows.previous_h), load_if(Cell::kHasC, rows.previous_c)},
          {dh, load_if(Cell::kHasC, rows.dc)}, d_input, d_recurrent);
      store_blocks(lanes, d_input, rows.d_input.row(row) + unit, hidden);
      if constexpr (Cell::kSummedGates < Cell::kGates) {
        unrolled<Cell::kSummedGates>([&](auto gate) RONDEL_LAMBDA { d_recurrent[gate] = d_input[gate]; });
        store_blocks(lanes, d_recurrent, rows.d_recurrent.row(row) + unit, hidden);
      }
      if constexpr (Cell::kReadsH) lanes.store(d_previous.h, rows.dh.row(row) + unit);
      if constexpr (Cell::kHasC) lanes.store(d_previous.c, rows.dc.row(row) + unit);
    });
  }
}

class BackwardLoop {
 public:
  BackwardLoop(const LayerBackward<float>& args, Arena<float> arena, const Crew& crew)
      : args_(args),
        crew_(crew),
        operands_(args.shape, args.weights, 0),
        scratch_(args.shape, args.schedule, crew.size, arena) {
    math::visit_cell(args.shape.mode, [&]<class Cell>(Cell) {
      differentiate_cell_ = differentiate_cell<Cell>;
      cell_reads_h_ = Cell::kReadsH;
    });
  }

  void run() {
    if (args_.dx) pack_share(operands_.ih, scratch_.ih, crew_);
    if (args_.wants_dh || args_.schedule.steps > 1) pack_share(operands_.hh, scratch_.hh, crew_);
    pack_share(operands_.hr, scratch_.hr, crew_);
    bool first_run = true;
    for_each_run(args_.schedule, !args_.reverse, run_limit(args_.shape), [&](const Run& run) {
      crew_.sync();
      take_steps(run);
      pack_inputs(run.rows);
      crew_.sync();
      finish_run(run.rows, first_run);
      first_run = false;
    });
  }

 private:
  void take_steps(const Run& run) const {
    const Schedule& schedule = args_.schedule;
    const StepShare share = share_steps(args_.shape, schedule, run, crew_);
    const int64_t last_step = args_.reverse ? schedule.steps - 1 : 0;
    for (int64_t index = 0; index < run.steps.size(); ++index) {
      const int64_t step = run.step(index);
      for_each_block(share.sequences.below(schedule.live(step)), [&](Range block) RONDEL_LAMBDA {
        const int64_t row = schedule.start(step) + block.begin;
        const int64_t run_row = row - run.rows.begin;
        form_gate_gradients(block, row, run_row, share.crew);
        if (step == last_step && !args_.wants_dh) return;
        const Matrix<float> dh = args_.dh.from(block.begin);
        Prefetcher prefetcher =
            prefetcher_for(args_.tape, args_.dy, args_.shape.h_size(), rows_after(step, block, share));
        multiply_columns({block.size(), scratch_.d_recurrent.from(run_row), operands_.hh, dh,
                          cell_reads_h_ ? dh : Matrix<float>{}, step % 2 == 1, &prefetcher},
                         share.crew);
        share.crew.sync();
      });
    }
  }

  // The rows that this thread's next cell pass will take, near enough: the next block, or the next step.
  Range rows_after(int64_t step, Range block, const StepShare& share) const {
    const Schedule& schedule = args_.schedule;
    int64_t first = block.end;
    if (first >= std::min(share.sequences.end, schedule.live(step))) {
      step += args_.reverse ? 1 : -1;
      if (step < 0 || step == schedule.steps) return {};
      first = share.sequences.begin;
    }
    const int64_t row = schedule.start(step) + first;
    return Range{row, row + block.size()}
        .below(schedule.start(step + 1))
        .piece(share.crew.rank, share.crew.size);
  }

  // For the sequences of `block`, the first of which is at `row` of the tape and `run_row` of the run.
  void form_gate_gradients(Range block, int64_t row, int64_t run_row, const Crew& crew) const {
    const LayerShape& shape = args_.shape;
    const Range mine = crew.share(block.size());
    Matrix<const float> dy = args_.dy.from(row);
    Matrix<float> dh = args_.dh.from(block.begin);
    if (shape.projection > 0) {
      const Matrix<float> d_projected = scratch_.d_projected.from(run_row);
      for (int64_t i = mine.begin; i < mine.end; ++i) {
        for_each_vector(shape.projection, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
          const Vec sum = lanes.load(dh.row(i) + unit) + lanes.load(dy.row(i) + unit);
          lanes.store(math::flush_tiny(sum), d_projected.row(i) + unit);
        });
      }
      crew.sync();
      dy = {};
      dh = scratch_.d_unprojected.from(block.begin);
      multiply_columns({block.size(), d_projected, operands_.hr, dh}, crew);
      crew.sync();
    }
    const LayerTape<const float>& tape = args_.tape;
    differentiate_cell_(
        {shape.hidden, tape.saved.from(row), tape.h.from(row), tape.c.from(row), dy, dh,
         args_.dc.from(block.begin), scratch_.d_input.from(run_row), scratch_.d_recurrent.from(run_row)},
        mine);
    crew.sync();
  }

  void pack_inputs(Range rows) {
    const auto pack_rows = [&](const float* wanted, Operand& operand, Matrix<const float> source,
                               float* packed) {
      operand.depth = rows.size();
      operand.source = source.from(rows.begin);
      if (wanted != nullptr) pack_share(operand, packed, crew_);
    };
    pack_rows(args_.d_weights.ih, operands_.x, args_.x, scratch_.x);
    pack_rows(args_.d_weights.hh, operands_.h, args_.tape.h, scratch_.h);
    pack_rows(args_.d_weights.hr, operands_.unprojected, args_.tape.unprojected, scratch_.unprojected);
  }

  void finish_run(Range rows, bool first_run) const {
    const LayerShape& shape = args_.shape;
    const LayerWeights<float>& wanted = args_.d_weights;
    if (args_.dx)
      multiply_share({rows.size(), scratch_.d_input, operands_.ih, args_.dx.from(rows.begin)}, crew_);

    const auto from = [&](Matrix<const float> d_output, Range outputs) {
      return RunGradient{rows.size(), d_output, outputs.piece(crew_.rank, crew_.size, kLineFloats), first_run,
                         scratch_.per_thread.row(crew_.rank)};
    };
    const LinearGradient input{operands_.x, wanted.ih, wanted.bias_ih};
    const LinearGradient recurrent{operands_.h, wanted.hh, wanted.bias_hh};
    const Range others{shape.summed_gates(), shape.gates()};
    add_weight_gradients(from(scratch_.d_input, {0, others.begin}), {input, recurrent});
    add_weight_gradients(from(scratch_.d_input, others), {input});
    add_weight_gradients(from(scratch_.d_recurrent, others), {recurrent});
    add_weight_gradients(from(scratch_.d_projected, {0, shape.projection}),
                         {{operands_.unprojected, wanted.hr, nullptr}});
  }

  const LayerBackward<float>& args_;
  const Crew& crew_;
  BackwardOperands operands_;
  BackwardScratch scratch_;
  void (*differentiate_cell_)(const CellGradientRows&, Range) = nullptr;
  bool cell_reads_h_ = false;
};

}  // namespace

int64_t backward_scratch(const LayerShape& shape, const Schedule& schedule, int threads) {
  Arena<float> counter;
  BackwardScratch(shape, schedule, threads, counter);
  return counter.used;
}

void backward(const LayerBackward<float>& args, float* scratch, const Crew& crew) {
  BackwardLoop(args, {scratch}, crew).run();
}

}  // namespace rondel::cpu::RONDEL_ISA
