// Elementwise functions, reductions and strided copies as plain loops, which the compiler vectorises. They
// are compiled for each instruction set. `Build` is a tag type
// private to the including file, which stops the linker from merging the copies.
#pragma once

#include <algorithm>

#include "backend/graph_kernels.h"
#include "base/vectorize.h"

namespace rondel {

template <class T, class Build>
struct NumberLoops {
  using Function = math::Function;

  static bool evaluate(std::span<const Instruction> instructions, void* const* slots, int64_t count) {
    bool is_sound = true;
    for (const Instruction& instruction : instructions) {
      if (std::integral<T> && math::divides(instruction.function)) {
        const T* const divisors = static_cast<const T*>(slots[instruction.operands[1]]);
        for (int64_t i = 0; i < (instruction.by_scalar ? 1 : count); ++i) is_sound &= divisors[i] != 0;
      }
      kLoops.of[static_cast<int>(instruction.function)](instruction, slots, count);
    }
    return is_sound;
  }

  static void reduce(const Reduction& args) {
    switch (args.function) {
      case Function::multiply:
        return reduce_by<Function::multiply>(args, 1);
      case Function::maximum:
        return reduce_by<Function::maximum>(args, kLeast);
      case Function::minimum:
        return reduce_by<Function::minimum>(args, kMost);
      default:
        return reduce_by<Function::add>(args, 0);
    }
  }

 private:
  static constexpr T kMost = std::integral<T> ? std::numeric_limits<T>::max() : math::kInfinity<T>;
  static constexpr T kLeast = std::integral<T> ? std::numeric_limits<T>::min() : -math::kInfinity<T>;

  // Beyond this, the vectorised sine and cosine lose accuracy.
  static constexpr double kLargeAngle = std::is_same_v<T, float> ? 0x1p20 : 0x1p4;

  RONDEL_INLINE static bool has_large_angle(const T* x, int64_t count) {
    int found = 0;
    for (int64_t i = 0; i < count; ++i) found |= math::magnitude(x[i]) >= T(kLargeAngle) ? 1 : 0;
    return found != 0;
  }

  template <Function F>
  static void loop_on_large_angles(const T* x, T* y, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      if (math::magnitude(x[i]) < T(kLargeAngle)) {
        y[i] = math::sine<F == Function::cos>(x[i]);
      } else {
        const auto [sin, cos] = math::sincos_of_any(x[i]);
        y[i] = static_cast<T>(F == Function::sin ? sin : cos);
      }
    }
  }

  template <Function F>
  static void loop(const Instruction& instruction, void* const* slots, int64_t count) {
    if constexpr (std::floating_point<T> || !math::needs_floats(F)) {
      constexpr int operands = math::operand_count(F);
      const T* const a = static_cast<const T*>(slots[instruction.operands[0]]);
      const T* const b = operands > 1 ? static_cast<const T*>(slots[instruction.operands[1]]) : a;
      const T* const c = operands > 2 ? static_cast<const T*>(slots[instruction.operands[2]]) : a;
      T* const y = static_cast<T*>(slots[instruction.result]);
      const auto alpha = static_cast<T>(instruction.alpha);
      const auto beta = static_cast<T>(instruction.beta);
      if constexpr (F == Function::sin || F == Function::cos) {
        if (has_large_angle(a, count)) return loop_on_large_angles<F>(a, y, count);
      }
      if (operands == 2 && instruction.by_scalar) {
        const T scalar = *b;
        RONDEL_INDEPENDENT_ITERATIONS
        for (int64_t i = 0; i < count; ++i) y[i] = math::apply<F>(a[i], scalar, scalar, alpha, beta);
      } else {
        RONDEL_INDEPENDENT_ITERATIONS
        for (int64_t i = 0; i < count; ++i) y[i] = math::apply<F>(a[i], b[i], c[i], alpha, beta);
      }
    }
  }

  static constexpr int kFunctions = static_cast<int>(Function::where) + 1;
  struct Loops {
    void (*of[kFunctions])(const Instruction&, void* const*, int64_t);
  };
  static constexpr Loops kLoops = []<int... F>(std::integer_sequence<int, F...>) {
    return Loops{{&loop<static_cast<Function>(F)>...}};
  }
  (std::make_integer_sequence<int, kFunctions>{});

  // totals[i] = F(totals[i], terms[i])
  template <Function F>
  RONDEL_INLINE static void combine(T* totals, const T* terms, int64_t count) {
    RONDEL_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < count; ++i) totals[i] = math::apply<F>(totals[i], terms[i], T(0), T(0), T(0));
  }

  // Term i goes to partial result i mod 16, and the 16 are then folded in halves, however x is laid out.
  template <Function F>
  static void reduce_by(const Reduction& args, T start) {
    constexpr int64_t ways = 16;
    constexpr int64_t widest = 64;
    // A maximum does not depend on the order, so a long row takes enough partial results to hide the latency.
    constexpr bool is_exact = F == Function::maximum || F == Function::minimum;
    constexpr int64_t row_ways = is_exact ? 128 : ways;
    const int64_t inner = args.inner;
    const bool is_long_row = inner == 1 && args.size >= 2 * row_ways;
    const int64_t used = is_long_row ? row_ways : args.size < 1 ? 1 : args.size < ways ? args.size : ways;
    T partial[ways * widest];
    for (int64_t outer = 0; outer < args.outer; ++outer) {
      for (int64_t first = 0; first < inner; first += widest) {
        const T* const x = static_cast<const T*>(args.x) + outer * args.size * inner + first;
        const int64_t width = inner - first < widest ? inner - first : widest;
        for (int64_t i = 0; i < used * width; ++i) partial[i] = start;
        if (width == inner) {
          const int64_t total = args.size * inner;
          int64_t done = 0;
          for (; is_long_row && done + row_ways <= total; done += row_ways)
            combine<F>(partial, x + done, row_ways);
          for (; done + used * inner <= total; done += used * inner)
            combine<F>(partial, x + done, used * inner);
          combine<F>(partial, x + done, total - done);
        } else {
          for (int64_t i = 0; i < args.size; ++i)
            combine<F>(partial + i % ways * width, x + i * inner, width);
        }
        for (int64_t half = row_ways / 2; half > 0; half /= 2) {
          if (half < used)
            combine<F>(partial, partial + half * width, (used < 2 * half ? used - half : half) * width);
        }
        for (int64_t i = 0; i < width; ++i) static_cast<T*>(args.y)[outer * inner + first + i] = partial[i];
      }
    }
  }
};

// The GEMM for float64 and the integers. Each sum starts from zero and takes its terms in order, and no
// multiply is fused with an add. A vector has `Lanes` values.
template <class T, class Build, int Lanes>
struct WideGemm {
  static void multiply(const WideMatrices& args) {
    constexpr int64_t tile_rows = 4;
    constexpr int64_t tile_columns = 16;
    int64_t column = 0;
    const auto strips = [&]<int Columns>() RONDEL_LAMBDA {
      for (; column + Columns <= args.columns; column += Columns) {
        int64_t row = 0;
        for (; row + tile_rows <= args.rows; row += tile_rows) tile<tile_rows, Columns>(args, row, column);
        for (; row < args.rows; ++row) tile<1, Columns>(args, row, column);
      }
    };
    strips.template operator()<tile_columns>();
    strips.template operator()<4>();
    strips.template operator()<1>();
  }

 private:
  template <int Rows, int Columns>
  static void tile(const WideMatrices& args, int64_t row, int64_t column) {
    constexpr int lanes = std::min(Columns, Lanes);
    // NOLINTNEXTLINE(modernize-use-using)
    typedef T Vector __attribute__((vector_size(lanes * sizeof(T)), aligned(sizeof(T)), may_alias));
    const T* const left = static_cast<const T*>(args.left) + row * args.depth;
    const T* right = static_cast<const T*>(args.right) + column;
    Vector sums[Rows][Columns / lanes] = {};
    for (int64_t k = 0; k < args.depth; ++k, right += args.columns) {
#pragma GCC unroll 32
      for (int i = 0; i < Rows * Columns / lanes; ++i)
        sums[i % Rows][i / Rows] +=
            left[i % Rows * args.depth + k] * reinterpret_cast<const Vector*>(right)[i / Rows];
    }
    for (int r = 0; r < Rows; ++r)
      __builtin_memcpy(static_cast<T*>(args.out) + (row + r) * args.columns + column, sums[r],
                       sizeof sums[r]);
  }
};

// Copies a grid one element of `Bytes` bytes at a time. The inner loop runs along each row, unless the rows
// are short and the columns are longer.
template <int Bytes>
RONDEL_INLINE void copy_one_by_one(Grid<const void> from, Grid<void> to, int64_t rows, int64_t columns) {
  if (from.column_stride == 1 && to.column_stride == 1 && columns * Bytes >= 16) {
    for (int64_t row = 0; row < rows; ++row) {
      __builtin_memmove(static_cast<char*>(to.data) + row * to.row_stride * Bytes,
                        static_cast<const char*>(from.data) + row * from.row_stride * Bytes, columns * Bytes);
    }
    return;
  }
  const bool by_rows = columns >= rows || columns >= 16;
  const int64_t length = by_rows ? columns : rows;
  const int64_t from_step = Bytes * (by_rows ? from.column_stride : from.row_stride);
  const int64_t to_step = Bytes * (by_rows ? to.column_stride : to.row_stride);
  for (int64_t line = 0; line < (by_rows ? rows : columns); ++line) {
    const char* const source =
        static_cast<const char*>(from.data) + line * Bytes * (by_rows ? from.row_stride : from.column_stride);
    char* const target =
        static_cast<char*>(to.data) + line * Bytes * (by_rows ? to.row_stride : to.column_stride);
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; ++i)
      __builtin_memcpy(target + i * to_step, source + i * from_step, Bytes);
  }
}

}  // namespace rondel
