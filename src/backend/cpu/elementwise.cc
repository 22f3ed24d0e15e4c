// Elementwise functions, reductions and strided copies of floats.
#include "backend/cpu/graph_kernels.h"
#include "backend/cpu/simd.h"
#include "backend/number_loops.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// A tag that keeps this instruction set's copy of NumberLoops apart from the others.
struct ThisBuild;
using FloatLoops = NumberLoops<float, ThisBuild>;

// Calls body(index) at the start of each piece of `piece` elements that covers `size`, where size >= piece.
// The last piece may overlap the one before.
template <class Body>
RONDEL_INLINE void cover(int64_t size, int64_t piece, const Body& body) {
  for (int64_t i = 0; i < size - piece; i += piece) body(i);
  body(size - piece);
}

// to[j][i] = from[i][j]
void transpose_grid(Matrix<const float> from, int64_t rows, int64_t columns, Matrix<float> to) {
  // A few rows of `to` at a time get whole cache lines, while the rows of `from` stay in L1.
  const int64_t run = rows < 64 ? rows : 64;
  cover(rows, run, [&](int64_t first) RONDEL_LAMBDA {
    cover(columns, 4, [&](int64_t j) RONDEL_LAMBDA {
      cover(run, kLanes, [&](int64_t i) RONDEL_LAMBDA {
        Vec block[4];
        load_columns(from.row(first + i) + j, from.stride, block);
        unrolled<4>([&](auto c) RONDEL_LAMBDA {
          float* const place = to.row(j + c) + first + i;
          __builtin_prefetch(place + run, 1, 2);  // too many rows for the hardware prefetcher
          block[c].store(place);
        });
      });
    });
  });
}

// Folds 16 partial sums in the order of NumberLoops::reduce.
RONDEL_INLINE Vec folded(Vec (&partial)[16]) {
  unrolled<8>([&](auto i) RONDEL_LAMBDA { partial[i] = partial[i] + partial[i + 8]; });
  unrolled<4>([&](auto i) RONDEL_LAMBDA { partial[i] = partial[i] + partial[i + 4]; });
  return (partial[0] + partial[2]) + (partial[1] + partial[3]);
}

// Sums a few rows of x [size, inner], with the partial sums in registers.
void sum_columns(const float* x, int64_t size, int64_t inner, float* y) {
  for_each_vector(inner, [&](int64_t column, auto lanes) RONDEL_LAMBDA {
    Vec partial[16];
    unrolled<16>([&](auto i) RONDEL_LAMBDA { partial[i] = Vec(0.0F); });
    for (int64_t row = 0; row < size; row += 16) {
      unrolled<16>([&](auto i) RONDEL_LAMBDA {
        if (row + i < size) partial[i] = partial[i] + lanes.load(x + (row + i) * inner + column);
      });
    }
    lanes.store(folded(partial), y + column);
  });
}

// Sums kLanes short rows, whose size is a multiple of 4.
void sum_rows(const float* x, int64_t size, float* y) {
  Vec partial[16];
  unrolled<16>([&](auto i) RONDEL_LAMBDA { partial[i] = Vec(0.0F); });
  for (int64_t first = 0; first < size; first += 16) {
    unrolled<4>([&](auto quad) RONDEL_LAMBDA {
      if (first + 4 * quad >= size) return;
      Vec columns[4];
      load_columns(x + first + 4 * quad, size, columns);
      unrolled<4>([&](auto j) RONDEL_LAMBDA { partial[4 * quad + j] = partial[4 * quad + j] + columns[j]; });
    });
  }
  folded(partial).store(y);
}

}  // namespace

bool evaluate(std::span<const Instruction> instructions, void* const* slots, int64_t count) {
#ifdef __wasm_relaxed_simd__
  // The compiler cannot vectorise a loop of scalar multiply-adds here, so the commonest such functions use
  // `Vec`.
  for (const Instruction& instruction : instructions) {
    const auto apply = [&](const auto& function) RONDEL_LAMBDA {
      const auto* const x = static_cast<const float*>(slots[instruction.operands[0]]);
      auto* const y = static_cast<float*>(slots[instruction.result]);
      for_each_vector(count, [&](int64_t i, auto lanes)
                                 RONDEL_LAMBDA { lanes.store(function(lanes.load(x + i)), y + i); });
    };
    if (instruction.function == math::Function::sigmoid) {
      apply([](Vec x) RONDEL_LAMBDA { return math::sigmoid(x); });
    } else if (instruction.function == math::Function::tanh) {
      apply([](Vec x) RONDEL_LAMBDA { return math::tanh(x); });
    } else {
      FloatLoops::evaluate({&instruction, 1}, slots, count);
    }
  }
  return true;
#else
  return FloatLoops::evaluate(instructions, slots, count);
#endif
}

void reduce(const Reduction& args) {
  constexpr int64_t longest = 96;
  constexpr int64_t rows = 32;
  const auto* const x = static_cast<const float*>(args.x);
  auto* const y = static_cast<float*>(args.y);
  if (args.function == math::Function::add && args.inner >= 4 && args.size * args.inner <= (16 << 10)) {
    for (int64_t i = 0; i < args.outer; ++i)
      sum_columns(x + i * args.size * args.inner, args.size, args.inner, y + i * args.inner);
    return;
  }
  if (args.function == math::Function::add && args.inner == 1 && args.size <= longest && args.size % 4 == 0 &&
      args.outer >= kLanes)
    return cover(args.outer, kLanes,
                 [&](int64_t row) RONDEL_LAMBDA { sum_rows(x + row * args.size, args.size, y + row); });
  if (args.inner != 1 || args.size > longest || args.outer < 4) return FloatLoops::reduce(args);
  // Short rows are transposed, so that each lane reduces a row of its own.
  alignas(64) float columns[longest * rows];
  for (int64_t first = 0; first < args.outer; first += rows) {
    const int64_t count = args.outer - first < rows ? args.outer - first : rows;
    copy_words({x + first * args.size, 1, args.size}, {columns, count, 1}, args.size, count);
    FloatLoops::reduce({args.function, columns, y + first, 1, args.size, count});
  }
}

void copy_words(Grid<const void> from, Grid<void> to, int64_t rows, int64_t columns) {
  const auto* const source = static_cast<const float*>(from.data);
  auto* const target = static_cast<float*>(to.data);
  const bool fills_vectors = to.column_stride == 1 && columns >= kLanes;
  const auto by_rows = [&](const auto& load) RONDEL_LAMBDA {
    for (int64_t row = 0; row < rows; ++row) {
      const float* const line = source + row * from.row_stride;
      cover(columns, kLanes,
            [&](int64_t i) RONDEL_LAMBDA { load(line, i).store(target + row * to.row_stride + i); });
    }
  };
  if (fills_vectors && from.column_stride == 1) {
    by_rows([](const float* line, int64_t i) RONDEL_LAMBDA { return Vec::load(line + i); });
  } else if (fills_vectors && from.column_stride == 0) {
    by_rows([](const float* line, int64_t /*i*/) RONDEL_LAMBDA { return Vec(*line); });
  } else if (fills_vectors && from.row_stride == 1 && rows >= 4) {
    transpose_grid({source, from.column_stride}, columns, rows, {target, to.row_stride});
  } else if (to.row_stride == 1 && rows >= kLanes && from.column_stride == 1 && columns >= 4) {
    transpose_grid({source, from.row_stride}, rows, columns, {target, to.column_stride});
  } else if (to.column_stride == 1 && from.column_stride == 1 && columns >= 4) {
    const FirstLanes lanes{columns};
    for (int64_t row = 0; row < rows; ++row)
      lanes.store(lanes.load(source + row * from.row_stride), target + row * to.row_stride);
  } else {
    copy_one_by_one<4>(from, to, rows, columns);
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
