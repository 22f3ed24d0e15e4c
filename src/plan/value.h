// Value, a strided view of a buffer that a program will have when it runs. The functions here only make other
// views: they add no steps, and trust their arguments.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/size.h"

namespace rondel::plan {

class Builder;
class Step;

// What a value depends on, apart from constants. Settings are inputs of a few integers, such as a sample
// rate.
enum class Dependence : uint8_t { sizes, settings, data };

// The memory behind some Values. All the steps that write a buffer come before any other step that reads it.
struct Buffer {
  Builder* builder = nullptr;
  Size size = 0;  // elements
  Size nbytes = 0;
  int scope = 0;        // how many routines deep it was made; 0 is the outermost
  int port = -1;        // its index among that routine's parameters and results, or -1
  bool varies = false;  // between runs; if not, it is a constant, computed while building

  bool overwritten = false;  // its first writer fills it, and later writers change it in place
  bool is_scratch = false;   // one step's working memory
  bool is_band = false;      // `nbytes` holds only the rows that each worker is at; see ConvolutionStep
  int64_t weight = -1;       // an id for these constant values that all the model's plans share, or -1
  Dependence depends_on = Dependence::sizes;
  std::vector<Step*> writers = {};
  Buffer* as_floats = nullptr;  // for bools, a float32 buffer that holds them as 0 and 1, if there is one

  // A constant's contents, once they have been computed.
  bool is_known = false;
  bool is_kept = false;  // it is in Builder::constants
  const std::byte* data = nullptr;
  Storage storage = {};
  // The contents of a small buffer that varies, once contents_of has traced them.
  bool is_traced = false;
  Sizes contents = {};

  // Set by the memory planner: the buffer that this one lies inside, if any, and the offset in bytes within
  // that parent, or else within the arena.
  Buffer* parent = nullptr;
  Size place = 0;

  // Whether it is an input of the whole plan.
  bool is_input() const { return scope == 0 && port >= 0; }
};

// A dtype and a shape.
struct Spec {
  DType dtype;
  Sizes shape;

  friend bool operator==(const Spec&, const Spec&) = default;
};

using Axes = std::vector<int64_t>;

struct Value {
  Buffer* buffer = nullptr;  // null if the value is absent, as an optional argument may be
  DType dtype = DType::float32;
  Sizes shape = {};
  Sizes strides = {};  // in elements
  Size offset = 0;     // in elements

  explicit operator bool() const { return buffer != nullptr; }
  friend bool operator==(const Value&, const Value&) = default;

  Builder& builder() const { return *buffer->builder; }
  Spec spec() const { return {dtype, shape}; }
  int64_t rank() const { return std::ssize(shape); }
  Size numel() const { return product_of(shape); }
  // The product of the sizes along the axes from `begin` up to, but not including, `end`.
  Size numel_of(int64_t begin, int64_t end) const;
  // Whether the view's shape, strides or offset may differ between runs.
  bool is_open() const;
  bool is_constant() const { return !buffer->varies && !is_open(); }
  bool is_dense() const;  // contiguous and row-major
  // Whether the view has each element of its buffer exactly once, in any order of the axes.
  bool covers_buffer() const;
};

using Values = std::vector<Value>;

Sizes row_major_strides(const Sizes& shape);
// 0, 1, ..., count - 1
Axes first_axes(int64_t count);
// The inverse of a permutation.
Axes inverse_of(const Axes& order);
// The axes from the largest stride to the smallest.
Axes memory_order(const Value& x);

// items[axes[0]], items[axes[1]], and so on.
template <class T>
std::vector<T> picked(const std::vector<T>& items, const Axes& axes) {
  std::vector<T> result;
  result.reserve(axes.size());
  for (const int64_t axis : axes) result.push_back(items[axis]);
  return result;
}

// Axis k of the result is axis order[k] of x. Axes of size 1 may be left out of `order`.
Value permuted(const Value& x, const Axes& order);
Value moved_axis(const Value& x, int64_t from, int64_t to);
// `count` elements along `axis`, from `begin` and `step` apart. The step may be negative.
Value sliced(Value x, int64_t axis, Size begin, Size count, int64_t step = 1);
Value reversed(const Value& x, int64_t axis);
// The slice at `index` along `axis`, with that axis removed.
Value selected(const Value& x, int64_t axis, Size index);
// x with a new axis of size 1 at `axis`.
Value unsqueezed(Value x, int64_t axis);
Value without_unit_axes(const Value& x);
// x broadcast to `shape`, as in NumPy.
Value expanded(Value x, const Sizes& shape);
// A vector as a value of `rank` axes, all of size 1 except `axis`.
Value along(Value vector, int64_t axis, int64_t rank);
// Whether two values of one shape have the same strides.
bool lie_alike(const Value& a, const Value& b);
// x reshaped without a copy. Empty if its strides do not allow that.
std::optional<Value> view_as(const Value& x, const Sizes& shape);

}  // namespace rondel::plan
