// Converts padded sequences to the packed order of backend/layer.h, and back.
#pragma once

#include "ops/common.h"

namespace rondel::ops {

// The lengths as int64. A length that is not from 0 to `steps` stops the run, with an error that uses `name`.
Value checked_lengths(const Value& lengths, Size steps, const char* name);
// A float32 mask [steps, batch, 1]: 1 within each sequence's length, and 0 in the padding.
Value live_steps(const Value& lengths, Size steps);

// The index maps between padded and packed order. Without lengths the two orders are the same, and all the
// Value members are absent.
struct Packing {
  Packing(Size step_count, Size batch_size, const Value& lengths);

  // Convert between [steps, batch, width] and dense [rows, width]. `padded` fills the padding with zeros.
  Value packed(const Value& sequence) const;
  Value padded(const Value& rows) const;
  // Convert between a state [units, batch, width] and a copy of it, in packed order, that a step may change.
  Value sorted(const Value& state) const;
  Value unsorted(const Value& state) const;

  Size steps;
  Size batch;
  Value live;       // from live_steps
  Value starts;     // [steps + 1] the first packed row of each step
  Value order;      // [batch] the sequence in each place, longest first
  Value places;     // [batch] the place of each sequence
  Value to_packed;  // [steps * batch] the padded row of each packed one
  Value to_padded;  // [steps * batch] the packed row of each padded one; both maps have 0 for padding
};

}  // namespace rondel::ops
