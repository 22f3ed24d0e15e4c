// Compiles a routine's live steps into its program: fusion, memory planning and addresses.
#pragma once

#include "plan/builder.h"

namespace rondel::plan {

// Fusion must not move work out of the profiling range that a user has put around it.
inline bool are_apart(const Step& a, const Step& b) {
  return a.origin != nullptr && b.origin != nullptr && a.origin->range != b.origin->range;
}

// In narrow_convolution.cc. Lets each of those take over the Maps that follow it, and the copy of its result
// into a stream's ring.
void fuse_narrow_convolutions(Steps& steps);

// Fuses each elementwise Map with the Maps that it reads and the casts around it, and then makes it the
// epilogue of the GEMM or convolution that it follows. A step with an epilogue ends up just before that
// epilogue in `steps`. A pool is then fused into the convolution before it.
void fuse(Steps& steps);

// Reorders the steps, and joins float32 Maps of one shape into Maps with several results, as a cell's gates
// need.
void group_maps(Steps& steps);

// Drops each copy whose source can be written at its destination in the first place. Gives every other buffer
// of `scope` a place in the arena from the byte `start` on, and returns where the arena ends.
Size plan_memory(Steps& steps, int scope, int64_t start);

// Fills in the routine's program and captures. `ports` is the number of its parameters and results.
void compile(Steps steps, int scope, int ports, Routine& routine);

Address constant_address(const Value& x);

}  // namespace rondel::plan
