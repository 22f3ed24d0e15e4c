// The contents of small values, as Sizes: a shape that a graph computes, or an offset that a caller passes.
//
// They are found by tracing the steps that make the value back to constants, sizes and the plan's inputs, so
// they are known as soon as the sizes are bound, before any step runs.
#pragma once

#include <bit>

#include "backend/graph_kernels.h"
#include "plan/value.h"

namespace rondel::plan {

// Thrown where planning needs something that only a run can find, such as a size that comes from an ArgMax.
// The plan then ends before that node, and another one goes on from there.
struct NeedsRun {};

// The elements of x in row-major order, each as `encoded` gives it. Fixes x's shape. Throws NeedsRun if they
// cannot be traced.
Sizes contents_of(const Value& x);

// An element as one integer: an integer's value, or the bits of a float as a double.
int64_t encoded(DType dtype, const std::byte* element);
void decode(int64_t code, DType dtype, std::byte* element);
inline int64_t code_of(double real) { return std::bit_cast<int64_t>(real); }
inline double real_of(int64_t code) { return std::bit_cast<double>(code); }

// For Step::trace: reads the contents of an operand, and sets those of a result.
Sizes traced(const Value& x);
void set_traced(const Value& x, const Sizes& contents);
// An encoded element after a cast.
Size traced_cast(Size code, DType from, DType to);
// An encoded element of the result of an instruction, which goes into `result`.
Size traced_function(const Instruction& instruction, const Sizes& operands, const Value& result,
                     Evaluate evaluate);

}  // namespace rondel::plan
