// The step that runs a loop. loop.cc decides what goes into its body.
#pragma once

#include "plan/builder.h"

namespace rondel::plan {

// What a loop is given from outside.
struct RepeatInputs {
  Value trips;  // the most iterations, as an int64
  Values carried;
  size_t totals = 0;         // values that start at zero, and that the body adds to in place
  Values sequences = {};     // with dense slices along their first axis
  bool conditional = false;  // the loop stops once carried[0] is false
  bool stacks_backwards = false;
};

// The body's parameters are the iteration's number, the carried values, the totals and a slice of each
// sequence. Its results are the next carried values and totals, and then any to stack. Returns the last of
// the first two kinds, and the stacks.
Values emit_repeat(const RepeatInputs& inputs, Body& body);

}  // namespace rondel::plan
