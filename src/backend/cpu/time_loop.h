// What the forward and backward time loops share: cutting time into runs of steps, and dividing a step
// among threads. How work is divided never changes a sum, so all this is free to be tuned.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/cpu/gemm.h"
#include "backend/layer.h"
#include "threading/cancellation.h"
#include "threading/worker_context.h"

namespace rondel::cpu::RONDEL_ISA {

// Consecutive steps. GEMMs that do not depend on the previous step are done for a whole run at once.
struct Run {
  Interval steps;
  Interval rows;
  bool descending;

  // The step at position `index` in the order of execution.
  int64_t step(int64_t index) const { return descending ? steps.end - 1 - index : steps.begin + index; }
};

// The most rows that a run can have: `limit`, or one step if that has more.
inline int64_t run_capacity(const Schedule& schedule, int64_t limit) {
  return std::min(std::max(limit, schedule.batch), schedule.rows());
}

// Calls body(run) for each run in turn. A run has at most `limit` rows, unless it is a single step.
// Ends early if the workers agree that the call is cancelled.
template <class Body>
void for_each_run(const LayerShape& shape, const Schedule& schedule, bool descending, int64_t limit,
                  const WorkerContext& workers, const Body& body) {
  constexpr int64_t work_per_row = 1 << 10;  // beside its GEMMs
  PollTimer poll;
  for (int64_t done = 0; done < schedule.steps;) {
    const auto run_of = [&](int64_t count) {
      const int64_t first = descending ? schedule.steps - done - count : done;
      return Run{{first, first + count}, {schedule.start(first), schedule.start(first + count)}, descending};
    };
    int64_t count = 1;
    while (done + count < schedule.steps && run_of(count + 1).rows.size() <= limit) ++count;
    body(run_of(count));
    if (poll.is_due(run_of(count).rows.size() * (shape.all_weights() + work_per_row)) &&
        workers.agree_to_stop())
      return;
    done += count;
  }
}

// How many rows make it worthwhile for one thread to read this many weights. More weights lie in a slower
// cache, and so need more rows.
inline int64_t rows_to_repay(int64_t weights) { return std::clamp<int64_t>(weights >> 15, 8, 96); }

// This thread's part in the steps of a run.
struct StepShare {
  Interval sequences;
  WorkerContext workers;  // the threads that share these sequences, and divide the columns of each GEMM
};

// Chooses whether threads divide a run by sequence or by column. Sequences are independent, so dividing them
// needs no barrier between steps. But then every thread reads all the weights, which pays only if they stay
// in its cache or it has many sequences.
inline StepShare share_steps(const LayerShape& shape, const Schedule& schedule, const Run& run,
                             const WorkerContext& workers) {
  constexpr int64_t cached_weights = 96 << 10;
  if (workers.size == 1) return {{0, schedule.batch}, workers};
  const int64_t live = schedule.live(run.step(run.steps.size() / 2));
  const int64_t weights = shape.recurrent_weights();
  const int64_t enough = weights > cached_weights          ? rows_to_repay(weights)
                         : weights > kWeightsWorthABarrier ? 1
                                                           : 0;
  if (live < enough * workers.size) return {{0, schedule.batch}, workers};
  Interval sequences = workers.share(live);
  if (workers.rank + 1 == workers.size) sequences.end = schedule.batch;
  return {sequences, WorkerContext{}};
}

// Calls body(block) for blocks of sequences whose gates stay in cache from the GEMM to the cell.
template <class Body>
RONDEL_INLINE void for_each_block(Interval sequences, const Body& body) {
  constexpr int64_t block_rows = 72;
  constexpr int64_t tile_rows = 6;
  const int64_t blocks = ceil_div(sequences.size(), block_rows);
  for (int64_t block = 0; block < blocks; ++block) body(sequences.piece(block, blocks, tile_rows));
}

// A prefetcher for the rows that the cell will read or write: those of the tape, and of y or its gradient.
template <class T>
RONDEL_INLINE Prefetcher prefetcher_for(const LayerTape<T>& tape, Matrix<T> y, int64_t y_width,
                                        Interval rows) {
  Prefetcher prefetcher;
  prefetcher.add(y, rows, y_width);
  prefetcher.add(tape.norms, rows, tape.norms.stride);
  prefetcher.add(tape.c, rows, tape.c.stride);
  prefetcher.add(tape.h, rows, tape.h.stride);
  prefetcher.add(tape.saved, rows, tape.saved.stride);
  return prefetcher;
}

// Computes this thread's columns of a GEMM.
inline void multiply_columns(const Gemm& gemm, const WorkerContext& workers) {
  multiply(gemm, workers.share(gemm.right.columns, kPanelWidth));
}

// Computes this thread's share of a GEMM: by rows if there are many, which divides more
// evenly, else by columns.
inline void multiply_share(const Gemm& gemm, const WorkerContext& workers) {
  constexpr int64_t many_rows = 48;
  if (gemm.rows < many_rows * workers.size) return multiply_columns(gemm, workers);
  const Interval rows = workers.share(gemm.rows);
  multiply({rows.size(), gemm.left.from(rows.begin), gemm.right, gemm.out.from(rows.begin),
            gemm.addend.from(rows.begin)},
           {0, gemm.right.columns});
}

// Packs this thread's columns of `operand`, and points it at the result.
inline void pack_share(Operand& operand, float* packed, const WorkerContext& workers) {
  pack(operand, workers.share(operand.columns, kPanelWidth), packed);
  operand.packed = packed;
}

}  // namespace rondel::cpu::RONDEL_ISA
