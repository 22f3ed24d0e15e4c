// The forward time loop. Training, inference and streaming all run it, so all get the same bits.
#include "backend/cpu/kernels.h"
#include "backend/cpu/time_loop.h"
#include "base/arena.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

struct ForwardWeights {
  Operand ih;
  Operand hh;
  Operand hr;
  const float* bias_ih;
  const float* bias_hh;

  ForwardWeights(const LayerShape& shape, const LayerWeights<const float>& weights)
      : ih{shape.input, shape.gates(), {weights.ih, shape.input}, true},
        hh{shape.h_size(), shape.gates(), {weights.hh, shape.h_size()}, true},
        hr{shape.hidden, shape.projection, {weights.hr, shape.hidden}, true},
        bias_ih(weights.bias_ih),
        bias_hh(weights.bias_hh) {}
};

// Where each weight lies in a packed layer.
template <class T>
LayerWeights<T> lay_out_packed(const LayerShape& shape, Arena<T>& arena) {
  const ForwardWeights sizes(shape, {});
  return {.ih = arena.take(sizes.ih.packed_size()),
          .hh = arena.take(sizes.hh.packed_size()),
          .bias_ih = shape.bias ? arena.take(shape.gates()) : nullptr,
          .bias_hh = shape.bias ? arena.take(shape.gates()) : nullptr,
          .hr = arena.take(sizes.hr.packed_size())};
}

// Enough rows to repay reading the input weights, and otherwise few enough to stay in L2.
int64_t run_limit(const LayerShape& shape) {
  constexpr int64_t cached_floats = 24 << 10;
  return std::max(cached_floats / shape.saved(), std::min<int64_t>(shape.input, 1024));
}

struct ForwardScratch {
  Matrix<float> input;        // [run rows, saved] W_ih x + b_ih; with no tape, the cell saves over it
  Matrix<float> recurrent;    // [batch, gates] W_hh h + b_hh
  Matrix<float> unprojected;  // [batch, unprojected_size], used if there is no tape
  LayerWeights<float> packed;

  ForwardScratch(const LayerShape& shape, const Schedule& schedule, bool packs, Arena<float>& arena)
      : input(arena.take_padded(run_capacity(schedule, run_limit(shape)), shape.saved())),
        recurrent(arena.take_padded(schedule.batch, shape.gates())),
        unprojected(arena.take_dense(schedule.batch, shape.unprojected_size())),
        packed(packs ? lay_out_packed(shape, arena) : LayerWeights<float>{}) {}
};

// A few sequences at one step. Every matrix starts at the first of them.
struct CellRows {
  int64_t hidden;
  Matrix<const float> input;
  Matrix<const float> recurrent;
  Matrix<float> saved;
  Matrix<float> h;  // the state; absent with a projection, which makes the new h
  Matrix<float> c;
  Matrix<float> y;
};

template <class Cell>
RONDEL_INLINE void activate_row(const CellRows& rows, int64_t row) {
  const int64_t hidden = rows.hidden;
  const float* const input_row = rows.input.row(row);
  const float* const recurrent_row = rows.recurrent.row(row);
  float* const saved_row = rows.saved.row(row);
  for_each_vector(hidden, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
    Vec input[Cell::kGates];
    Vec recurrent[Cell::kGates];
    Vec saved[Cell::kSaved];
    load_blocks(lanes, input_row + unit, hidden, input);
    load_blocks(lanes, recurrent_row + unit, hidden, recurrent);
    Cell::activate(input, recurrent, saved);
    store_blocks(lanes, saved, saved_row + unit, hidden);
  });
}

template <class Cell>
RONDEL_INLINE void update_row(const CellRows& rows, int64_t row) {
  const int64_t hidden = rows.hidden;
  const float* const saved_row = rows.saved.row(row);
  float* const y = rows.y.row(row);
  float* const h = rows.h ? rows.h.row(row) : y;
  float* const c = rows.c.row(row);
  for_each_vector(hidden, [&](int64_t unit, auto lanes) RONDEL_LAMBDA {
    Vec saved[Cell::kSaved];
    load_blocks(lanes, saved_row + unit, hidden, saved);
    const math::CellState<Vec> state = Cell::update(saved, {Cell::kReadsH ? lanes.load(h + unit) : Vec(0.0F),
                                                            Cell::kHasC ? lanes.load(c + unit) : Vec(0.0F)});
    if constexpr (Cell::kHasC) lanes.store(state.c, c + unit);
    lanes.store(state.h, h + unit);
    lanes.store(state.h, y + unit);
  });
}

template <class Cell>
void apply_cell(const CellRows& rows, Range range) {
  // Each pass covers enough units for their chains of latency to overlap.
  const int64_t group = rows.hidden < 16 * kLanes ? 4 : 1;
  for (int64_t first = range.begin; first < range.end; first += group) {
    const int64_t last = std::min(first + group, range.end);
    for (int64_t row = first; row < last; ++row) activate_row<Cell>(rows, row);
    for (int64_t row = first; row < last; ++row) update_row<Cell>(rows, row);
  }
}

class ForwardLoop {
 public:
  ForwardLoop(const LayerForward<float>& args, Arena<float> arena, const Crew& crew)
      : args_(args),
        crew_(crew),
        weights_(args.shape, args.weights),
        scratch_(args.shape, args.schedule, args.packed == nullptr, arena),
        apply_cell_(math::visit_cell(args.shape.mode, []<class Cell>(Cell) { return &apply_cell<Cell>; })) {}

  void run() {
    if (args_.packed != nullptr) {
      use_packed_weights();
    } else {
      pack_weights();
    }
    for_each_run(args_.schedule, args_.reverse, run_limit(args_.shape),
                 [&](const Run& run) { take_run(run); });
  }

 private:
  void use_packed_weights() {
    Arena<const float> arena{args_.packed};
    const LayerWeights<const float> packed = lay_out_packed(args_.shape, arena);
    weights_.ih.packed = packed.ih;
    weights_.hh.packed = packed.hh;
    weights_.hr.packed = packed.hr;
    weights_.bias_ih = packed.bias_ih;
    weights_.bias_hh = packed.bias_hh;
  }

  // A weight that meets all its rows in one product is cheaper to pack inside that product.
  void pack_weights() {
    constexpr int64_t few_rows = 64;
    const int64_t rows = args_.schedule.rows();
    if (rows <= few_rows && args_.schedule.steps == 1) return;
    if (rows > std::min(few_rows, run_limit(args_.shape))) pack_share(weights_.ih, scratch_.packed.ih, crew_);
    pack_share(weights_.hh, scratch_.packed.hh, crew_);
    pack_share(weights_.hr, scratch_.packed.hr, crew_);
    crew_.sync();
  }

  Product input_product(Range rows, Matrix<float> out) const {
    return {rows.size(), args_.x.from(rows.begin), weights_.ih, out, {weights_.bias_ih, 0}};
  }

  void take_run(const Run& run) const {
    const Schedule& schedule = args_.schedule;
    const StepShare share = share_steps(args_.shape, schedule, run, crew_);
    // A thread with many sequences of its own forms their input products as it goes, and keeps them
    // in its own cache.
    const int64_t many_sequences =
        std::max<int64_t>(crew_.size == 1 ? 48 : 0, crew_.size * rows_to_repay(weights_.ih.packed_size()));
    const bool hoists = share.crew.size > 1 || run.rows.size() < many_sequences * run.steps.size();
    if (hoists) {
      multiply_share(input_product(run.rows, scratch_.input), crew_);
      crew_.sync();
    }
    const Matrix<float> recurrent = scratch_.recurrent.from(share.sequences.begin);
    for (int64_t index = 0; index < run.steps.size(); ++index) {
      const int64_t step = run.step(index);
      for_each_block(share.sequences.below(schedule.live(step)), [&](Range block) RONDEL_LAMBDA {
        const int64_t row = schedule.start(step) + block.begin;
        const Matrix<float> input =
            scratch_.input.from(hoists ? row - run.rows.begin : share.sequences.begin);
        if (!hoists) multiply_columns(input_product({row, row + block.size()}, input), share.crew);
        take_step(block, row, input, recurrent, step % 2 == 1, share.crew);
      });
    }
    crew_.sync();
  }

  // Advances the sequences of `block`, the first of which is at `row`.
  void take_step(Range block, int64_t row, Matrix<float> input, Matrix<float> recurrent, bool backwards,
                 const Crew& crew) const {
    const LayerShape& shape = args_.shape;
    const LayerTape<float>& tape = args_.tape;
    const Matrix<float> h = args_.h.from(block.begin);
    const Matrix<float> c = args_.c.from(block.begin);
    const Matrix<float> y = args_.y.from(row);
    const Range mine = crew.share(block.size());
    Prefetcher prefetcher = prefetcher_for(tape, args_.y, shape.h_size(), {row + mine.begin, row + mine.end});
    multiply_columns({block.size(), h, weights_.hh, recurrent, {weights_.bias_hh, 0}, backwards, &prefetcher},
                     crew);
    if (tape.saved) {
      copy(h.row(mine.begin), mine.size() * h.stride, tape.h.row(row + mine.begin));
      copy(c.row(mine.begin), mine.size() * c.stride, tape.c.row(row + mine.begin));
    }
    crew.sync();

    const Matrix<float> saved = tape.saved ? tape.saved.from(row) : input;
    if (shape.projection == 0) {
      apply_cell_({shape.hidden, input, recurrent, saved, h, c, y}, mine);
      crew.sync();
      return;
    }
    const Matrix<float> unprojected =
        tape.saved ? tape.unprojected.from(row) : scratch_.unprojected.from(block.begin);
    apply_cell_({shape.hidden, input, recurrent, saved, {}, c, unprojected}, mine);
    crew.sync();
    const Range columns = crew.share(shape.projection, kPanelWidth);
    multiply({block.size(), unprojected, weights_.hr, h}, columns);
    for (int64_t i = 0; i < block.size(); ++i)
      copy(h.row(i) + columns.begin, columns.size(), y.row(i) + columns.begin);
    crew.sync();
  }

  const LayerForward<float>& args_;
  const Crew& crew_;
  ForwardWeights weights_;
  ForwardScratch scratch_;
  void (*apply_cell_)(const CellRows&, Range);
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
  ForwardWeights from(shape, weights);
  pack_share(from.ih, to.ih, Crew{});
  pack_share(from.hh, to.hh, Crew{});
  pack_share(from.hr, to.hr, Crew{});
  if (shape.bias) {
    copy(weights.bias_ih, shape.gates(), to.bias_ih);
    copy(weights.bias_hh, shape.gates(), to.bias_hh);
  }
}

int64_t forward_scratch(const LayerShape& shape, const Schedule& schedule, bool packed) {
  Arena<float> counter;
  ForwardScratch(shape, schedule, !packed, counter);
  return counter.used;
}

void forward(const LayerForward<float>& args, float* scratch, const Crew& crew) {
  ForwardLoop(args, {scratch}, crew).run();
}

}  // namespace rondel::cpu::RONDEL_ISA
