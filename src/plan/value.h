// A Value is a strided view of a buffer that a program will have. The functions here only make other views,
// and trust their arguments.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rondel/tensor.h"

namespace rondel::plan {

class Builder;
class Step;

// All its writers come before any other step reads it.
struct Buffer {
  Builder* builder = nullptr;
  int64_t size = 0;  // elements
  int64_t nbytes = 0;
  int scope = 0;             // how many routines deep it was made
  int port = -1;             // its place among that routine's parameters and results
  bool varies = false;       // between runs; if not, it is worked out while building
  bool from_data = false;    // and with more than a few integers that the caller passes
  bool overwritten = false;  // its first writer fills it, and the others change it
  bool is_scratch = false;   // one step's working memory
  int64_t weight = -1;       // a number that names these constant values in every plan of the model
  std::vector<Step*> writers = {};

  // A constant's values, or those of an example run.
  bool is_known = false;
  const std::byte* data = nullptr;
  Storage storage = {};

  // Set by the memory planner: the buffer that it lies in, if any, and where.
  Buffer* parent = nullptr;
  int64_t place = 0;
};

struct Spec {
  DType dtype;
  Shape shape;

  friend bool operator==(const Spec&, const Spec&) = default;
};

using Axes = std::vector<int64_t>;

struct Value {
  Buffer* buffer = nullptr;  // null for an argument that is left out
  DType dtype = DType::float32;
  Shape shape = {};
  Shape strides = {};
  int64_t offset = 0;

  explicit operator bool() const { return buffer != nullptr; }
  friend bool operator==(const Value&, const Value&) = default;

  Builder& builder() const { return *buffer->builder; }
  Spec spec() const { return {dtype, shape}; }
  int64_t rank() const { return std::ssize(shape); }
  int64_t numel() const;
  bool is_constant() const { return !buffer->varies; }
  bool is_dense() const;  // row-major
  // Whether it has each element of its buffer once, in any order of the axes.
  bool covers_buffer() const;
};

using Values = std::vector<Value>;

int64_t product_of(std::span<const int64_t> sizes);
Shape row_major_strides(const Shape& shape);
// 0, 1, ..., count - 1
Axes first_axes(int64_t count);
Axes inverse_of(const Axes& order);
// The axes from the largest stride to the smallest.
Axes memory_order(const Value& x);

template <class T>
std::vector<T> picked(const std::vector<T>& items, const Axes& axes) {
  std::vector<T> result;
  result.reserve(axes.size());
  for (const int64_t axis : axes) result.push_back(items[axis]);
  return result;
}

// Axes of size 1 may be left out of `order`.
Value permuted(const Value& x, const Axes& order);
Value moved_axis(const Value& x, int64_t from, int64_t to);
Value sliced(Value x, int64_t axis, int64_t begin, int64_t count, int64_t step = 1);
Value reversed(const Value& x, int64_t axis);
// Without that axis.
Value selected(const Value& x, int64_t axis, int64_t index);
// With a new axis of size 1.
Value unsqueezed(Value x, int64_t axis);
// Broadcast as in NumPy.
Value expanded(Value x, const Shape& shape);
// A vector as a value of `rank` axes that varies along `axis`.
Value along(Value vector, int64_t axis, int64_t rank);
// Nothing if the strides do not allow it.
std::optional<Value> view_as(const Value& x, const Shape& shape);

}  // namespace rondel::plan
