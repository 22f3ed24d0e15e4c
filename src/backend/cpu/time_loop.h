// What the forward and backward time loops share: cutting time into runs of steps, and dividing a step
// among threads. How work is divided never changes a sum, so all this is free to be tuned.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/cpu/product.h"
#include "backend/layer.h"
#include "base/crew.h"

namespace rondel::cpu::RONDEL_ISA {

// Consecutive steps. Products that need not wait for the step before are formed a run at a time.
struct Run {
  Range steps;
  Range rows;
  bool descending;

  // The step that is taken `index`th.
  int64_t step(int64_t index) const { return descending ? steps.end - 1 - index : steps.begin + index; }
};

// The most rows that a run can have: `limit`, or one step if that has more.
inline int64_t run_capacity(const Schedule& schedule, int64_t limit) {
  return std::min(std::max(limit, schedule.batch), schedule.rows());
}

template <class Body>
void for_each_run(const Schedule& schedule, bool descending, int64_t limit, const Body& body) {
  for (int64_t done = 0; done < schedule.steps;) {
    const auto run_of = [&](int64_t count) {
      const int64_t first = descending ? schedule.steps - done - count : done;
      return Run{{first, first + count}, {schedule.start(first), schedule.start(first + count)}, descending};
    };
    int64_t count = 1;
    while (done + count < schedule.steps && run_of(count + 1).rows.size() <= limit) ++count;
    body(run_of(count));
    done += count;
  }
}

// How many rows repay one thread for reading this many weights: more, the further from it they lie.
inline int64_t rows_to_repay(int64_t weights) { return std::clamp<int64_t>(weights >> 15, 8, 96); }

// This thread's part in the steps of a run.
struct StepShare {
  Range sequences;
  Crew crew;  // those who work on the same sequences, and divide the columns of each product
};

// Sequences are independent, so dividing them needs no barrier between steps. But then every thread
// reads all the weights, which pays only if they stay in its cache or it has many sequences.
inline StepShare share_steps(const LayerShape& shape, const Schedule& schedule, const Run& run,
                             const Crew& crew) {
  constexpr int64_t cached_weights = 96 << 10;
  if (crew.size == 1) return {{0, schedule.batch}, crew};
  const int64_t live = schedule.live(run.step(run.steps.size() / 2));
  const int64_t weights = shape.recurrent_weights();
  const int64_t enough = weights > cached_weights          ? rows_to_repay(weights)
                         : weights > kWeightsWorthABarrier ? 1
                                                           : 0;
  if (live < enough * crew.size) return {{0, schedule.batch}, crew};
  Range sequences = crew.share(live);
  if (crew.rank + 1 == crew.size) sequences.end = schedule.batch;
  return {sequences, Crew{}};
}

// Calls body(block) for blocks of sequences whose gates stay in cache from the product to the cell.
template <class Body>
RONDEL_INLINE void for_each_block(Range sequences, const Body& body) {
  constexpr int64_t block_rows = 72;
  constexpr int64_t tile_rows = 6;
  const int64_t blocks = ceil_div(sequences.size(), block_rows);
  for (int64_t block = 0; block < blocks; ++block) body(sequences.piece(block, blocks, tile_rows));
}

// The rows of the tape that the cell reads or writes, and of y or its gradient.
template <class T>
RONDEL_INLINE Prefetcher prefetcher_for(const LayerTape<T>& tape, Matrix<T> y, int64_t y_width, Range rows) {
  Prefetcher prefetcher;
  prefetcher.add(y, rows, y_width);
  prefetcher.add(tape.norms, rows, tape.norms.stride);
  prefetcher.add(tape.c, rows, tape.c.stride);
  prefetcher.add(tape.h, rows, tape.h.stride);
  prefetcher.add(tape.saved, rows, tape.saved.stride);
  return prefetcher;
}

// This thread's columns of a product.
inline void multiply_columns(const Product& product, const Crew& crew) {
  multiply(product, crew.share(product.right.columns, kPanelWidth));
}

// This thread's rows of a product if there are many, which divides more evenly; else its columns.
inline void multiply_share(const Product& product, const Crew& crew) {
  constexpr int64_t many_rows = 48;
  if (product.rows < many_rows * crew.size) return multiply_columns(product, crew);
  const Range rows = crew.share(product.rows);
  multiply({rows.size(), product.left.from(rows.begin), product.right, product.out.from(rows.begin),
            product.addend.from(rows.begin)},
           {0, product.right.columns});
}

// Packs this thread's columns of `operand`, and points it at the result.
inline void pack_share(Operand& operand, float* packed, const Crew& crew) {
  pack(operand, crew.share(operand.columns, kPanelWidth), packed);
  operand.packed = packed;
}

}  // namespace rondel::cpu::RONDEL_ISA
