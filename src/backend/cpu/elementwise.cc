// Elementwise functions, reductions and strided copies of floats.
#include "backend/cpu/graph_kernels.h"
#include "backend/cpu/simd.h"
#include "backend/number_loops.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

struct ThisBuild;
using FloatLoops = NumberLoops<float, ThisBuild>;

// Calls body(index) for pieces of `piece` that cover `size`, which is no smaller. The last may overlap.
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
          __builtin_prefetch(place + run, 1, 2);  // there are more rows than a CPU will follow by itself
          block[c].store(place);
        });
      });
    });
  });
}

}  // namespace

bool evaluate(std::span<const Instruction> instructions, void* const* slots, int64_t count) {
  return FloatLoops::evaluate(instructions, slots, count);
}

void reduce(const Reduction& args) { FloatLoops::reduce(args); }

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
