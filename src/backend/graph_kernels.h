// The kernels that graphs run on, beside the recurrent ones. They trust their arguments, run on the calling
// thread, and neither allocate nor throw. Strides and offsets count elements.
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"
#include "base/range.h"
#include "math/functions.h"
#include "rondel/execution.h"

namespace rondel {

// slots[result] = function(slots[operands]...)
struct Instruction {
  math::Function function;
  uint8_t result = 0;
  uint8_t operands[3] = {};
  bool by_scalar = false;  // the second of two operands is one number
  float alpha = 0;
  float beta = 0;
};

// Returns false if an integer was divided by zero.
using Evaluate = bool (*)(std::span<const Instruction> instructions, void* const* slots, int64_t count);

template <class Byte>
struct Grid {
  Byte* data;
  int64_t row_stride;
  int64_t column_stride;
};

using CopyGrid = void (*)(Grid<const void> from, Grid<void> to, int64_t rows, int64_t columns);

// y[outer, inner] from dense x[outer, size, inner], by add, multiply, maximum or minimum.
struct Reduction {
  math::Function function;
  const void* x;
  void* y;
  int64_t outer;
  int64_t size;
  int64_t inner;
};

using Reduce = void (*)(const Reduction& args);

// The kernels that work in any of float32, float64, int64 and uint64.
struct NumberKernels {
  Evaluate evaluate;
  Reduce reduce;
};

// A [depth, columns] matrix on the right of a product.
struct RightMatrix {
  int64_t depth;
  int64_t columns;
  Matrix<const float> source;
  bool transposed;                        // `source` is [columns, depth]
  const float* packed;                    // if not null, `source` is not read
  Precision precision = Precision::ieee;  // of `packed`
};

// Columns are shared out in multiples of this, which are panels' edges on every instruction set.
inline constexpr int64_t kColumnGrain = 32;

// Where one output position's window starts in x, and its channels in y.
struct Pixel {
  int64_t x;
  int64_t y;
};

// `length` adjacent values of x from a window's start, and the row of weights that meets the first.
struct Tap {
  int64_t x;
  int64_t weight;
  int64_t length;
};

// Output positions whose windows overlap the input alike. Each output is one chain over the taps, in order,
// that starts from the bias.
struct Windows {
  const float* x;
  float* y;
  std::span<const Pixel> pixels;
  std::span<const Tap> taps;
  int64_t channels;  // of y
  const float* weights;
  int64_t depth;      // rows of weights
  const float* bias;  // may be null
};

struct GraphKernels {
  NumberKernels floats;
  CopyGrid copy_words;  // of 4 bytes

  int64_t (*packed_size)(int64_t depth, int64_t columns, Precision precision);
  void (*pack)(const RightMatrix& right, float* packed);
  // The given columns of out = bias + left * right. `bias` may be null.
  void (*multiply)(Matrix<const float> left, int64_t rows, const RightMatrix& right, const float* bias,
                   Matrix<float> out, Range columns);

  // With packed weights.
  void (*convolve)(const Windows& args);
  // In these, a tap is all the channels, each on its own. Weights are [taps, channels].
  void (*convolve_channels)(const Windows& args);
  void (*sum_channels)(const Windows& args);
  void (*max_channels)(const Windows& args);

  // For measuring the machine: independent multiply-adds, and loads of a multiple of 1024 floats.
  float (*spin)(int64_t multiply_adds);
  float (*read_through)(const float* data, int64_t count);
};

}  // namespace rondel
