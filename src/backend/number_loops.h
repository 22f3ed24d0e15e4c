// Elementwise functions, reductions and strided copies as plain loops, which the compiler vectorises. They
// are compiled for each instruction set in float32, and once for the other types. `Build` is a type of the
// including file's own, which keeps each one's copies apart.
#pragma once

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

  // Term i goes to partial result i mod 16, and those are then folded in halves, however x is laid out.
  template <Function F>
  static void reduce_by(const Reduction& args, T start) {
    constexpr int64_t ways = 16;
    constexpr int64_t widest = 64;
    const int64_t inner = args.inner;
    T partial[ways * widest];
    for (int64_t outer = 0; outer < args.outer; ++outer) {
      for (int64_t first = 0; first < inner; first += widest) {
        const T* const x = static_cast<const T*>(args.x) + outer * args.size * inner + first;
        const int64_t width = inner - first < widest ? inner - first : widest;
        for (int64_t i = 0; i < ways * width; ++i) partial[i] = start;
        if (width == inner) {
          const int64_t total = args.size * inner;
          int64_t done = 0;
          for (; inner == 1 && done + ways <= total; done += ways) combine<F>(partial, x + done, ways);
          for (; done + ways * inner <= total; done += ways * inner)
            combine<F>(partial, x + done, ways * inner);
          combine<F>(partial, x + done, total - done);
        } else {
          for (int64_t i = 0; i < args.size; ++i)
            combine<F>(partial + i % ways * width, x + i * inner, width);
        }
        for (int64_t half = ways / 2; half > 0; half /= 2)
          combine<F>(partial, partial + half * width, half * width);
        for (int64_t i = 0; i < width; ++i) static_cast<T*>(args.y)[outer * inner + first + i] = partial[i];
      }
    }
  }
};

// The longer side goes innermost.
template <int Bytes>
RONDEL_INLINE void copy_one_by_one(Grid<const void> from, Grid<void> to, int64_t rows, int64_t columns) {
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
