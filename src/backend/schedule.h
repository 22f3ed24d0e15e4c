// The packed order of a batch of sequences that differ in length, and the loops over it.
//
// Sequences are sorted from the longest, and stored step by step without padding. The sequences that are
// still live at a step are then the first few, and their rows are adjacent.
#pragma once

#include <cstdint>

namespace rondel {

struct Schedule {
  int64_t steps = 0;
  int64_t batch = 0;
  const int64_t* starts = nullptr;  // [steps + 1] each step's first row; null if all are always live

  int64_t start(int64_t step) const { return starts == nullptr ? step * batch : starts[step]; }
  int64_t live(int64_t step) const { return start(step + 1) - start(step); }
  int64_t rows() const { return start(steps); }
};

// Calls body(step, first row, live sequences) for each step, in the order of time or against it.
template <class Body>
void for_each_step(const Schedule& schedule, bool descending, const Body& body) {
  for (int64_t index = 0; index < schedule.steps; ++index) {
    const int64_t step = descending ? schedule.steps - 1 - index : index;
    body(step, schedule.start(step), schedule.live(step));
  }
}

// Calls body(step, sequence, row) for each row, with the steps in the order of `for_each_step`.
template <class Body>
void for_each_row(const Schedule& schedule, bool descending, const Body& body) {
  for_each_step(schedule, descending, [&](int64_t step, int64_t first_row, int64_t live) {
    for (int64_t sequence = 0; sequence < live; ++sequence) body(step, sequence, first_row + sequence);
  });
}

}  // namespace rondel
