// What ops are built from. These trust the shapes that they are given; results are laid out to suit their
// inputs, not always row-major.
#pragma once

#include <functional>

#include "cast/cast_values.h"
#include "plan/builder.h"

namespace rondel::plan {

using math::Function;

// ---- Moving values, in moves.cc

void copy_into(const Value& destination, const Value& source);
// x itself if it is row-major, and else a copy that is.
Value dense(const Value& x);
Value reshaped(const Value& x, const Shape& shape);
Value concatenated(const Values& parts, int64_t axis);
Value cast_to(const Value& x, DType dtype);
Value filled(Builder& builder, double number, const Spec& spec);
// 0, 1, ..., count - 1, as int64.
Value counting(Builder& builder, int64_t count);

// The values of a contiguous tensor.
template <class T>
std::vector<T> numbers_in(const Tensor& tensor) {
  std::vector<T> numbers(tensor.numel());
  cast_values(tensor.dtype(), tensor.raw_data(), tensor.numel(), dtype_of<T>,
              reinterpret_cast<std::byte*>(numbers.data()));
  return numbers;
}

// ---- Arithmetic, in arithmetic.cc

inline bool is_floating(DType dtype) { return dtype_info(dtype).kind == DTypeKind::floating; }
// The one of float32, float64, int64 and uint64 that arithmetic on `dtype` is done in.
DType working_type(DType dtype);

// The inputs are broadcast, and have one dtype, as the result has: also that of a comparison.
Value map(Function function, const Values& inputs, float alpha = 0, float beta = 0);
// A number of x's dtype.
Value like(const Value& x, double number);
Value where(const Value& condition, const Value& a, const Value& b);
inline Value operator+(const Value& a, const Value& b) { return map(Function::add, {a, b}); }
inline Value operator-(const Value& a, const Value& b) { return map(Function::subtract, {a, b}); }
inline Value operator*(const Value& a, const Value& b) { return map(Function::multiply, {a, b}); }
inline Value operator/(const Value& a, const Value& b) { return map(Function::divide, {a, b}); }

// By add, multiply, maximum or minimum, over ascending `axes`, which are kept with size 1.
Value reduced(Function function, const Value& x, const Axes& axes);
Value mean(const Value& x, const Axes& axes);

// The sum of a * b over their last `summed` axes. Both have one rank, and size 1 along the other axes that
// they lack. `bias`, which may be absent, is for a b whose only other axis is the last of the result. In
// product.cc.
Value contracted(const Value& a, const Value& b, int64_t summed, const Value& bias = {});
// Packs dense matrices of `shape` [groups, depth, columns] one after another.
void pack_matrices(const GraphKernels& kernels, const Shape& shape, const float* values, bool transposed,
                   float* packed, Precision precision = Precision::ieee);

// ---- Indexing, in indexing.cc

// The indices as int64 from 0 to size - 1. A run stops at one that is not from -size to size - 1.
Value checked_indices(const Value& indices, int64_t size);
// x with `axis` replaced by the axes of `indices`, which have been checked.
Value taken(const Value& x, int64_t axis, const Value& indices);
// A copy of x [size, width] in which row indices[...] becomes updates[..., width], or is combined with it by
// a function of two operands.
Value scattered(const Value& x, const Value& indices, const Value& updates, Function combine);
// The positions of the `count` largest or smallest along `axis`, in order. Of equal ones the first wins.
Value top_positions(const Value& x, int64_t axis, int64_t count, bool largest);

// ---- Control, in control.cc. Each throws NotInvariant if shapes change, or depend on values that do.

struct Repetition {
  Value trips;               // an int64; constant if the body has results to stack
  Values carried;            // the first values
  Values sequences = {};     // taken apart along their first axis
  bool conditional = false;  // it stops once carried[0] is false
};

// The body takes the trip's number, the carried values and a slice of each sequence. It returns the next
// carried values, then any others. The result is the last carried values, then the others, stacked.
Values repeated(const Repetition& repetition, const std::function<Values(const Values&)>& body);
Values branched(const Value& condition, const std::function<Values(bool)>& branch);

}  // namespace rondel::plan
