// The kernels that graphs use, apart from the recurrent ones. They do not check their arguments, run on the
// calling thread, and neither allocate nor throw. Strides and offsets count elements.
#pragma once

#include <cstdint>
#include <span>

#include "base/interval.h"
#include "base/matrix.h"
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

  // The operands that the function takes.
  RONDEL_INLINE std::span<const uint8_t> inputs() const {
    return {operands, size_t(math::operand_count(function))};
  }
  RONDEL_INLINE std::span<uint8_t> inputs() { return {operands, size_t(math::operand_count(function))}; }
};

// Runs the instructions in order on `count` elements. Returns false if an integer was divided by zero.
using Evaluate = bool (*)(std::span<const Instruction> instructions, void* const* slots, int64_t count);

// A two-dimensional view with a stride along each axis.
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

// out = left * right for dense matrices of 64-bit numbers: [rows, depth] times [depth, columns].
struct WideMatrices {
  const void* left;
  const void* right;
  void* out;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

using MultiplyWide = void (*)(const WideMatrices& args);

// The kernels that work in any of float32, float64, int64 and uint64.
struct NumberKernels {
  Evaluate evaluate;
  Reduce reduce;
  MultiplyWide multiply = nullptr;  // not for float32
};

struct WideKernels {
  NumberKernels float64;
  NumberKernels int64;
  NumberKernels uint64;
};

// The right-hand side of a GEMM: a [depth, columns] matrix.
struct RightMatrix {
  int64_t depth;
  int64_t columns;
  Matrix<const float> source;
  bool transposed;                        // `source` is [columns, depth]
  const float* packed;                    // if not null, `source` is not read
  Precision precision = Precision::ieee;  // of `packed`
};

// out = (left - left_zero) * (right - right's zero points), exactly, for 8-bit integers.
struct IntegerGemm {
  Matrix<const uint8_t> left;  // [rows, depth]
  bool is_signed;              // whether the bytes of `left` are int8
  int32_t left_zero;
  int64_t rows;
  int64_t depth;  // at most kMaxInt8Depth
  int64_t columns;
  const float* packed;  // from pack_integers
  int32_t* out;         // [rows, columns], dense
};

// Threads divide columns in multiples of this, which is a whole number of panels on every instruction set.
inline constexpr int64_t kColumnGrain = 32;

// One output position: the offset of its window in x, and of its channels in y.
struct Pixel {
  int64_t x;
  int64_t y;
};

// A contiguous part of a window: `length` values at offset `x` from the window's start. The first is
// multiplied by row `weight` of the weights.
struct Tap {
  int64_t x;
  int64_t weight;
  int64_t length;
};

// A convolution or pooling for output positions whose windows have the same taps inside the input. Each
// output is summed in one chain over the taps, in order, starting from the bias.
struct ConvArgs {
  const float* x;
  float* y;
  std::span<const Pixel> pixels;
  std::span<const Tap> taps;
  int64_t channels;  // of y
  const float* weights;
  int64_t depth;      // rows of weights
  const float* bias;  // may be null
};

// A value [channels, time] that is read a vector of times at once.
struct TimeRows {
  const float* data;
  int64_t stride;   // from one channel to the next, which may be 0
  bool is_uniform;  // it is the same at all times
};

// One elementwise function of a narrow convolution's sums, and of `a` if it takes two operands. An addition
// with `b` too adds a * b.
struct TileFunction {
  math::Function function;  // add, multiply, leaky, relu, sigmoid or tanh
  TimeRows a;
  TimeRows b;
};

// A convolution of few channels along one axis, with no stride or padding, and with time along the vector
// lanes. Each output is summed as in ConvArgs or, for a kernel of 1, as in a GEMM.
struct NarrowConvArgs {
  Matrix<const float> x;  // [inputs, time]
  int64_t inputs;
  int64_t outputs;
  int64_t kernel;
  int64_t dilation;
  const float* weights;  // [kernel, inputs, outputs]
  const float* bias;     // may be null
  std::span<const TileFunction> functions;
  Matrix<float> y;     // [outputs, time]
  Matrix<float> copy;  // another place for the same values; may be absent
  Interval times;
};

// Two by two outputs of a 3 x 3 convolution, and the four by four inputs that they read.
struct WinogradTile {
  int64_t x;  // the offset of the first input, which may lie in the padding
  int64_t y;
  Interval rows;  // those of the four that lie inside the input
  Interval columns;
  int64_t output_rows;  // 2, or 1 at the edge
  int64_t output_columns;
};

// Some tiles of a convolution by Winograd's F(2 x 2, 3 x 3), with the channels last.
struct WinogradArgs {
  static constexpr int64_t kPoints = 16;  // each is one GEMM over the channels

  static constexpr int64_t scratch_size(int64_t tiles, int64_t inputs, int64_t outputs) {
    return round_up(inputs, 16) + kPoints * (tiles * (round_up(inputs, 16) + round_up(outputs, 16)) + 32);
  }

  const float* x;
  int64_t x_row;  // the strides within a tile, in x and in y
  int64_t x_column;
  float* y;
  int64_t y_row;
  int64_t y_column;
  std::span<const WinogradTile> tiles;
  int64_t inputs;  // channels
  int64_t outputs;
  const float* weights;  // a matrix [inputs, outputs] for each point, from `pack`
  const float* bias;     // may be null
  float* scratch;
};

// The table of these kernels for one instruction set.
struct GraphKernels {
  NumberKernels floats;
  const WideKernels* wide;
  CopyGrid copy_words;  // for elements of 4 bytes
  bool has_avx2;        // so the loops of plan/x86 may run beside these kernels

  int64_t (*packed_size)(int64_t depth, int64_t columns, Precision precision);
  void (*pack)(const RightMatrix& right, float* packed);
  // Computes the given columns of out = bias + left * right. `bias` may be null.
  void (*multiply)(Matrix<const float> left, int64_t rows, const RightMatrix& right, const float* bias,
                   Matrix<float> out, Interval columns);

  // Packs dense `codes` [depth, columns] and a zero point for each column, in the size of an int8 matrix.
  void (*pack_integers)(const int8_t* codes, const int32_t* zeros, int64_t depth, int64_t columns,
                        float* packed);
  void (*multiply_integers)(const IntegerGemm& gemm);

  void (*convolve_winograd)(const WinogradArgs& args);
  // A convolution with weights from `pack`.
  void (*convolve)(const ConvArgs& args);
  void (*convolve_narrow)(const NarrowConvArgs& args);
  // Depthwise convolution, sum pooling and max pooling. A tap covers all the channels, and each channel is
  // computed on its own. Weights are [taps, channels].
  void (*convolve_channels)(const ConvArgs& args);
  void (*sum_channels)(const ConvArgs& args);
  void (*max_channels)(const ConvArgs& args);

  // For measuring the machine's peak rates. `spin` does independent multiply-adds, and `read_through` loads
  // `count` floats, a multiple of 1024.
  float (*spin)(int64_t multiply_adds);
  float (*read_through)(const float* data, int64_t count);
};

}  // namespace rondel
