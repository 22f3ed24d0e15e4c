// The forward time loop. Training, inference and streaming all run it, so their results are bit-identical.
#include "backend/cpu/kernels.h"
#include "backend/cpu/narrow_loop.h"
#include "backend/cpu/time_loop.h"
#include "backend/cpu/vector_row.h"
#include "backend/step_forward.h"
#include "base/arena.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// The GEMM operand for one of a layer's weight matrices, of [rows, columns].
RONDEL_INLINE Operand operand_for(const LayerShape& shape, int64_t rows, int64_t columns,
                                  const float* weights = nullptr, bool packed = false) {
  return {columns,
          rows,
          {weights, columns},
          true,
          packed ? weights : nullptr,
          precision_for(shape.precision, columns, rows * columns)};
}

struct ForwardOperands {
  Operand ih;
  Operand hh;
  Operand hr;

  // `packed` says that the matrices of `weights` are in panels already.
  ForwardOperands(const LayerShape& shape, const LayerWeights<const float>& weights, bool packed = false)
      : ih(operand_for(shape, shape.gates(), shape.input, weights.ih, packed)),
        hh(operand_for(shape, shape.gates(), shape.h_size(), weights.hh, packed)),
        hr(operand_for(shape, shape.projection, shape.hidden, weights.hr, packed)) {}
};

// Where each weight lies in a packed layer.
template <class T>
LayerWeights<T> lay_out_packed(const LayerShape& shape, Arena<T>& arena) {
  LayerWeights<T> packed;
  for_each_weight(
      shape, packed, [&](const char* /*name*/, T*& weight, int64_t rows, int64_t columns) RONDEL_LAMBDA {
        weight = arena.take(columns == 0 ? rows : operand_for(shape, rows, columns).packed_size());
      });
  return packed;
}

LayerWeights<const float> weights_of(const LayerForward<float>& args) {
  Arena<const float> arena{args.packed};
  return args.packed == nullptr ? args.weights : lay_out_packed(args.shape, arena);
}

// The most rows in a run: enough to repay reading the input weights, and otherwise few enough to stay in L2.
int64_t forward_run_limit(const LayerShape& shape) {
  constexpr int64_t cached_floats = 24 << 10;
  return std::max(cached_floats / shape.saved(), std::min<int64_t>(shape.input, 1024));
}

struct ForwardScratch {
  Matrix<float> input;        // [run rows, saved] W_ih x + b_ih; with no tape, the cell saves over it
  Matrix<float> recurrent;    // [batch, gates] W_hh h + b_hh
  Matrix<float> unprojected;  // [batch, unprojected_size], used if there is no tape
  Matrix<float> masked_h;     // [batch, masked_size], used if there is no tape
  LayerWeights<float> packed;

  ForwardScratch(const LayerShape& shape, const Schedule& schedule, bool packs, Arena<float>& arena)
      : input(arena.take_padded(run_capacity(schedule, forward_run_limit(shape)), shape.saved())),
        recurrent(arena.take_padded(schedule.batch, shape.gates())),
        unprojected(arena.take_dense(schedule.batch, shape.unprojected_size())),
        masked_h(arena.take_dense(schedule.batch, shape.masked_size())),
        packed(packs ? lay_out_packed(shape, arena) : LayerWeights<float>{}) {}
};

template <class Cell, bool Normed>
void apply_cell(const CellRows<float>& rows, Interval range) {
  // Narrow layers go in groups of rows, so that each pass has enough independent units to hide latency.
  const int64_t group = rows.hidden < 16 * kLanes ? 4 : 1;
  for (int64_t first = range.begin; first < range.end; first += group) {
    const int64_t last = std::min(first + group, range.end);
    for (int64_t row = first; Normed && row < last; ++row) rows.normalize<VectorRow>(row);
    for (int64_t row = first; row < last; ++row) rows.activate<Cell, VectorRow>(row);
    for (int64_t row = first; row < last; ++row) rows.update<Cell, VectorRow, Normed>(row);
  }
}

class ForwardLoop {
 public:
  ForwardLoop(const LayerForward<float>& args, Arena<float> arena, const WorkerContext& workers)
      : args_(args),
        workers_(workers),
        weights_(weights_of(args)),
        operands_(args.shape, weights_, args.packed != nullptr),
        norms_(args.shape, weights_),
        scratch_(args.shape, args.schedule, args.packed == nullptr, arena),
        apply_cell_(math::visit_cell(args.shape.mode, [&]<class Cell>(Cell) {
          return args.shape.layer_norm ? &apply_cell<Cell, true> : &apply_cell<Cell, false>;
        })) {
    weights_ = without_norms(args.shape, weights_);
  }

  void run() {
    if (args_.packed == nullptr) pack_weights();
    for_each_run(args_.shape, args_.schedule, args_.reverse, forward_run_limit(args_.shape), workers_,
                 [&](const Run& run) { take_run(run); });
  }

 private:
  // Skips a weight that is used in only one GEMM, since it is cheaper to pack inside that GEMM.
  void pack_weights() {
    constexpr int64_t few_rows = 64;
    const int64_t rows = args_.schedule.rows();
    if (rows <= few_rows && args_.schedule.steps == 1) return;
    if (rows > std::min(few_rows, forward_run_limit(args_.shape)))
      pack_share(operands_.ih, scratch_.packed.ih, workers_);
    pack_share(operands_.hh, scratch_.packed.hh, workers_);
    pack_share(operands_.hr, scratch_.packed.hr, workers_);
    workers_.sync();
  }

  Gemm input_gemm(Interval rows, Matrix<float> out) const {
    return {rows.size(), args_.x.from(rows.begin), operands_.ih, out, {weights_.bias_ih, 0}};
  }

  void take_run(const Run& run) const {
    const Schedule& schedule = args_.schedule;
    const StepShare share = share_steps(args_.shape, schedule, run, workers_);
    if (goes_by_units(share)) return take_by_units(run);
    // The input GEMM is normally hoisted out of the loop over steps. A thread with many sequences of its own
    // does it step by step instead, which keeps the results in its own cache.
    const int64_t many_sequences = std::max<int64_t>(
        workers_.size == 1 ? 48 : 0, workers_.size * rows_to_repay(operands_.ih.packed_size()));
    const bool hoists = share.workers.size > 1 || run.rows.size() < many_sequences * run.steps.size();
    // Threads that share sequences need no extra barrier: they sync before and after each cell pass anyway.
    const bool work_apart = share.workers.size < workers_.size;
    if (hoists) multiply_share(input_gemm(run.rows, scratch_.input), workers_);
    if (hoists && work_apart) workers_.sync();
    const Matrix<float> recurrent = scratch_.recurrent.from(share.sequences.begin);
    for (int64_t index = 0; index < run.steps.size(); ++index) {
      const int64_t step = run.step(index);
      for_each_block(share.sequences.below(schedule.live(step)), [&](Interval block) RONDEL_LAMBDA {
        const int64_t row = schedule.start(step) + block.begin;
        const Matrix<float> input =
            scratch_.input.from(hoists ? row - run.rows.begin : share.sequences.begin);
        if (!hoists) multiply_columns(input_gemm({row, row + block.size()}, input), share.workers);
        take_step(block, row, input, recurrent, step % 2 == 1, share.workers);
      });
    }
    // Each thread keeps its sequences in the next run, unless some sequences end.
    if (work_apart && (hoists || schedule.starts != nullptr)) workers_.sync();
  }

  // Whether `take_by_units` applies: there are few sequences, and each step is only one GEMM and the cell.
  bool goes_by_units(const StepShare& share) const {
    const LayerShape& shape = args_.shape;
    const Schedule& schedule = args_.schedule;
    if (args_.resets != nullptr || args_.h_mask || shape.projection > 0) return false;
    if (workers_.size == 1) return schedule.batch == 1;
    return share.workers.size > 1 && schedule.batch <= 16 && schedule.starts == nullptr &&
           !shape.layer_norm && shape.hidden % kPanelWidth == 0 && shape.hidden >= 4 * kLanes * workers_.size;
  }

  RONDEL_INLINE void multiply_units(const Gemm& gemm, Interval units) const {
    if (workers_.size == 1) return multiply(gemm, {0, gemm.right.columns});
    const int64_t hidden = args_.shape.hidden;
    for (int64_t done = 0; done < gemm.right.columns; done += hidden) {
      const int64_t gate = gemm.backwards ? gemm.right.columns - hidden - done : done;
      multiply(gemm, {gate + units.begin, gate + units.end});
    }
  }

  // Each thread has all the gates of some units, so only h passes between cores, at one barrier a step.
  void take_by_units(const Run& run) const {
    const LayerTape<float>& tape = args_.tape;
    const int64_t batch = args_.schedule.batch;
    const Interval units = workers_.share(args_.shape.hidden, kPanelWidth);
    Gemm gemm{batch, args_.h, operands_.hh, scratch_.recurrent, {weights_.bias_hh, 0}};
    if (workers_.size == 1 && suits_narrow_loop(args_.shape, operands_.hh, run))
      return take_narrow_run(args_, input_gemm(run.rows, scratch_.input), gemm, run);
    multiply_units(input_gemm(run.rows, scratch_.input), units);
    for (int64_t index = 0; index < run.steps.size(); ++index) {
      const int64_t row = run.step(index) * batch;
      for (int64_t i = 0; tape.saved && i < batch; ++i) {
        copy(args_.h.row(i) + units.begin, units.size(), tape.h.row(row + i) + units.begin);
        if (args_.shape.c_size() > 0)
          copy(args_.c.row(i) + units.begin, units.size(), tape.c.row(row + i) + units.begin);
      }
      gemm.backwards = run.step(index) % 2 == 1;
      multiply_units(gemm, units);
      if (index == 0) workers_.sync();  // the cell overwrites h; later steps read its copy in y
      auto cell = CellRows<float>::of(args_, norms_, 0, row, scratch_.input.from(row - run.rows.begin),
                                      scratch_.recurrent, {});
      if (workers_.size > 1) cell.keep_units(units.begin, units.size());
      apply_cell_(cell, {0, batch});
      gemm.left = args_.y.from(row);
      workers_.sync();
    }
  }

  // Advances the sequences of `block`, the first of which is at `row`.
  void take_step(Interval block, int64_t row, Matrix<float> input, Matrix<float> recurrent, bool backwards,
                 const WorkerContext& workers) const {
    const LayerShape& shape = args_.shape;
    const LayerTape<float>& tape = args_.tape;
    const Interval mine = workers.share(block.size());
    const auto start = StepStart<float>::of(args_, block.begin, row, scratch_.masked_h);
    const Matrix<float> h = start.h;
    const bool changes_state = start.resets != nullptr || start.h_mask;
    if (changes_state) {
      for (int64_t i = mine.begin; i < mine.end; ++i) start.apply<VectorRow>(i);
      workers.sync();
    }
    Prefetcher prefetcher = prefetcher_for(tape, args_.y, shape.h_size(), {row + mine.begin, row + mine.end});
    multiply_columns({block.size(),
                      start.recurrent_input(),
                      operands_.hh,
                      recurrent,
                      {weights_.bias_hh, 0},
                      backwards,
                      &prefetcher},
                     workers);
    // With no reset or mask, `start` only has to record the state. That is cheaper here, once the GEMM has
    // prefetched the tape.
    if (tape.saved && !changes_state) {
      copy(h.row(mine.begin), mine.size() * h.stride, start.tape_h.row(mine.begin));
      copy(start.c.row(mine.begin), mine.size() * start.c.stride, start.tape_c.row(mine.begin));
    }
    workers.sync();

    const auto cell =
        CellRows<float>::of(args_, norms_, block.begin, row, input, recurrent, scratch_.unprojected);
    apply_cell_(cell, mine);
    workers.sync();
    if (shape.projection == 0) return;
    const Matrix<float> y = args_.y.from(row);
    const Interval columns = workers.share(shape.projection, kPanelWidth);
    multiply({block.size(), cell.y, operands_.hr, h}, columns);
    for (int64_t i = 0; i < block.size(); ++i)
      copy(h.row(i) + columns.begin, columns.size(), y.row(i) + columns.begin);
    workers.sync();
  }

  const LayerForward<float>& args_;
  const WorkerContext& workers_;
  LayerWeights<const float> weights_;
  ForwardOperands operands_;
  LayerNorms<float> norms_;
  ForwardScratch scratch_;
  void (*apply_cell_)(const CellRows<float>&, Interval);
};

}  // namespace

int64_t packed_size(const LayerShape& shape) {
  Arena<float> counter;
  lay_out_packed(shape, counter);
  return counter.used;
}

void pack_layer(const LayerShape& shape, const LayerWeights<const float>& weights, float* packed) {
  Arena<float> arena{packed};
  const LayerWeights<float> to = lay_out_packed(shape, arena);
  ForwardOperands from(shape, weights);
  pack_share(from.ih, to.ih, WorkerContext{});
  pack_share(from.hh, to.hh, WorkerContext{});
  pack_share(from.hr, to.hr, WorkerContext{});
  const auto copy_vector = [](const float* vector, int64_t size, float* place) {
    if (place != nullptr) copy(vector, size, place);
  };
  copy_vector(weights.bias_ih, shape.gates(), to.bias_ih);
  copy_vector(weights.bias_hh, shape.gates(), to.bias_hh);
  copy_vector(weights.gain_ih, shape.gates(), to.gain_ih);
  copy_vector(weights.gain_hh, shape.gates(), to.gain_hh);
  copy_vector(weights.gain_c, shape.hidden, to.gain_c);
  copy_vector(weights.shift_c, shape.hidden, to.shift_c);
}

int64_t forward_scratch(const LayerShape& shape, const Schedule& schedule, bool packed) {
  Arena<float> counter;
  ForwardScratch(shape, schedule, !packed, counter);
  return counter.used;
}

void forward(const LayerForward<float>& args, float* scratch, const WorkerContext& workers) {
  ForwardLoop(args, {scratch}, workers).run();
}

}  // namespace rondel::cpu::RONDEL_ISA
