// The operations that lowerings and gradients are built from. Each adds its steps to the builder of its
// inputs, and returns a Value for the result; the steps run later, with the plan.
//
// They trust the shapes that they are given. A result is laid out to suit its inputs, not always row-major.
#pragma once

#include <functional>

#include "cast/cast_values.h"
#include "plan/builder.h"
#include "plan/contents.h"
#include "rondel/internal/dtype_info.h"

namespace rondel::plan {

using math::Function;

// ---- Moving values, in moves.cc

// Broadcasts `source` to the shape of `destination`.
void copy_into(const Value& destination, const Value& source);
// x itself if it is row-major, and else a copy that is.
Value dense(const Value& x);
// A view if the strides allow one, and else a copy.
Value reshaped(const Value& x, const Sizes& shape);
Value concatenated(const Values& parts, int64_t axis);
Value cast_to(const Value& x, DType dtype);
// A cast to bool of the result of a comparison. Casting it back to float32 then costs nothing.
Value as_bools(const Value& zeros_and_ones);
// One constant number, broadcast to the spec's shape.
Value filled(Builder& builder, double number, const Spec& spec);
// 0, 1, ..., count - 1, as int64.
Value counting(Builder& builder, Size count);
// The sizes, as an int64 vector.
Value size_vector(Builder& builder, const Sizes& sizes);
// A size as a scalar of `dtype`.
Value size_scalar(Builder& builder, Size size, DType dtype = DType::int64);
// A dense value that depends only on sizes, such as a table of positions. fill(arguments, data) writes it:
// once if the arguments are numbers, and else in each run. There are at most kMaxRank arguments.
Value tabulated(Builder& builder, const Spec& spec, const Sizes& arguments,
                std::function<void(Numbers, std::byte*)> fill);

// The elements of a contiguous tensor, cast to T.
template <class T>
std::vector<T> numbers_in(const Tensor& tensor) {
  std::vector<T> numbers(tensor.numel());
  cast_values(tensor.dtype(), tensor.raw_data(), tensor.numel(), dtype_of<T>,
              reinterpret_cast<std::byte*>(numbers.data()));
  return numbers;
}

// ---- Arithmetic, in arithmetic.cc

inline bool is_floating(DType dtype) { return dtype_info(dtype).kind == DTypeKind::floating; }
// The dtype that arithmetic on `dtype` is done in: float32, float64, int64 or uint64.
DType working_type(DType dtype);

// Applies `function` elementwise. The inputs are broadcast, and must have the same dtype. The result has that
// dtype too, even for a comparison. `alpha` and `beta` are the function's parameters, if it has any.
Value map(Function function, const Values& inputs, float alpha = 0, float beta = 0);
// A constant scalar of x's dtype.
Value like(const Value& x, double number);
// Elementwise, `a` where the condition is not zero, and else `b`.
Value where(const Value& condition, const Value& a, const Value& b);
inline Value operator+(const Value& a, const Value& b) { return map(Function::add, {a, b}); }
inline Value operator-(const Value& a, const Value& b) { return map(Function::subtract, {a, b}); }
inline Value operator*(const Value& a, const Value& b) { return map(Function::multiply, {a, b}); }
inline Value operator/(const Value& a, const Value& b) { return map(Function::divide, {a, b}); }

// Reduces x over `axes`, which must be ascending and are kept with size 1. `function` is add, multiply,
// maximum or minimum.
Value reduced(Function function, const Value& x, const Axes& axes);
Value mean(const Value& x, const Axes& axes);
// The running totals of x along an axis, in order. `function` is add or multiply.
Value accumulated(Function function, const Value& x, int64_t axis);

// ---- Matmul, in matmul.cc

// The sum of a * b over their last `summed` axes, as a GEMM. a and b have the same rank, and are broadcast
// along the other axes: a [m, 1, k] and b [1, n, k] give [m, n]. `bias` is added along the result's last
// axis, and may be absent. With a bias, that must be the only axis of b that is neither summed nor of size 1.
Value contraction(Value a, Value b, int64_t summed, const Value& bias = {});
// Packs dense matrices of `shape` [groups, depth, columns] for the GEMM kernel, one after another. If
// `transposed`, each lies in `values` as [columns, depth].
void pack_matrices(const GraphKernels& kernels, const Shape& shape, const float* values, bool transposed,
                   float* packed, Precision precision = Precision::ieee);

// In integer_matmul.cc: (a - a_zero) [..., depth] times (b - b_zero) [depth, columns], exactly, as int32.
// Each side is int8 or uint8. a_zero is one value, and b_zero one or a vector over the columns. b and b_zero
// must be constants.
Value integer_matmul(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero);

// In fourier.cc: the discrete Fourier transform of each row of x [rows, length, 2], whose last axis holds the
// real and imaginary parts. Each length needs a plan of its own.
Value fourier_transformed(const Value& x, bool inverse);

// ---- Indexing, in indexing.cc

// The indices as int64 from 0 to size - 1. An index that is out of range stops the run with an error.
// Negative indices count from the end if `allows_negative`.
Value checked_indices(const Value& indices, Size size, bool allows_negative = true);
// Gathers, as NumPy's take: x with `axis` replaced by the axes of `indices`, which must have been checked.
Value taken(const Value& x, int64_t axis, const Value& indices);
// A copy of x [size, width] in which row indices[...] becomes combine(row, updates[..., width]).
// Function::identity replaces the row with the update.
Value scattered(const Value& x, const Value& indices, const Value& updates, Function combine);
// The indices of the `count` largest or smallest elements along `axis`, the most extreme first. A tie goes to
// the lower index.
Value top_positions(const Value& x, int64_t axis, Size count, bool largest);

// ---- Control flow, in loop.cc and branch.cc. These throw NeedsRun if shapes differ between iterations or
// branches, or depend on values that do.

// The inputs of a loop.
struct Repetition {
  Value trips;               // the most iterations, as an int64; exact if the body has results to stack
  Values carried;            // the initial loop-carried values
  Values sequences = {};     // each iteration takes one slice along their first axis
  bool conditional = false;  // if set, the loop stops once carried[0] is false
  // If set, stacked results lie in memory with the last iteration first, for a caller that will reverse them.
  bool stacks_backwards = false;
  size_t summed =
      0;  // how many of the last results are summed over the iterations, which leaves an axis of size 1
};

// A loop, whose body is planned once. The body takes the iteration's number, the carried values and a slice
// of each sequence. It returns the next carried values, then any other results. The loop returns the last
// carried values, then the other results, each stacked along a new first axis.
Values repeated(const Repetition& repetition, const std::function<Values(const Values&)>& body);
// Plans both branch(false) and branch(true). Each run takes the one that the bool `condition` picks.
Values branched(const Value& condition, const std::function<Values(bool)>& branch);

}  // namespace rondel::plan
