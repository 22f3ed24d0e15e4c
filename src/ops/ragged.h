// Padded sequences in the packed order of backend/layer.h, and back.
#pragma once

#include "ops/common.h"

namespace rondel::ops {

// As int64. Stops a run at a length that is not from 0 to `steps`.
Value checked_lengths(const Value& lengths, int64_t steps, const char* name);
// float32 [steps, batch, 1]: 1 within each sequence's length.
Value live_steps(const Value& lengths, int64_t steps);

// Without lengths the two orders are the same, and the maps are absent.
struct Packing {
  Packing(int64_t step_count, int64_t batch_size, const Value& lengths);

  // Between [steps, batch, width] and dense [rows, width]. Padding becomes zero.
  Value packed(const Value& sequence) const;
  Value padded(const Value& rows) const;
  // Between [units, batch, width] and a copy of it, in packed order, that a step may change.
  Value sorted(const Value& state) const;
  Value unsorted(const Value& state) const;

  int64_t steps;
  int64_t batch;
  Value live;
  Value starts;     // [steps + 1]
  Value order;      // [batch] the sequence in each place, longest first
  Value places;     // [batch] the place of each sequence
  Value to_packed;  // [steps * batch] the padded row of each packed one
  Value to_padded;  // [steps * batch] and the reverse; 0 for padding in both
};

}  // namespace rondel::ops
