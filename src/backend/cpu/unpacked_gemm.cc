#include "backend/cpu/unpacked_gemm.h"

#include <algorithm>

#include "backend/cpu/tile.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Multiplies by an operand that is transposed in registers, and never stored. Returns the first column that
// it did not compute.
template <int Rows>
int64_t multiply_by_transposed(const Gemm& gemm, Interval columns) {
  constexpr int vectors = Rows <= 2 ? 2 : 1;
  const Matrix<const float> left = gemm.left;
  const Matrix<const float> source = gemm.right.source;
  const int64_t depth = gemm.right.depth;
  const int64_t end = columns.end - columns.size() % kPanelWidth;
  for (int64_t column = columns.begin; column < end; column += vectors * kLanes) {
    // The next columns' weights are prefetched in the order of memory, as fast as these are used.
    const float* ahead = source.row(column + vectors * kLanes);
    for (int64_t block = 0; block < depth; block += kSumBlock) {
      Vec sums[vectors][Rows];
      for_each_sum<vectors, Rows>(AllLanes{},
                                  [&](auto v, auto r, auto) RONDEL_LAMBDA { sums[v][r] = Vec(0.0F); });
      for (int64_t k = block; k < std::min(block + kSumBlock, depth); k += 4) {
        unrolled<vectors>([&](auto v) RONDEL_LAMBDA {
          unrolled<ceil_div(4 * kLanes, kLineFloats)>(
              [&](auto i) RONDEL_LAMBDA { __builtin_prefetch(ahead + i * kLineFloats, 0, 2); });
          ahead += 4 * kLanes;
          Vec weights[4];
          load_columns(source.row(column + v * kLanes) + k, source.stride, weights);
          for_each_sum<4, Rows>(AllLanes{}, [&](auto i, auto r, auto) RONDEL_LAMBDA {
            sums[v][r] = mul_add(Vec(left.row(r)[k + i]), weights[i], sums[v][r]);
          });
        });
      }
      for_each_sum<vectors, Rows>(AllLanes{}, [&](auto v, auto r, auto lanes) RONDEL_LAMBDA {
        add_block(gemm, r, block, column + v * kLanes, sums[v][r], lanes);
      });
    }
  }
  return end;
}

template <int Terms>
RONDEL_INLINE void add_rows(const float* left, Matrix<const float> right, int64_t width, float* sums) {
  Vec factors[Terms];
  unrolled<Terms>([&](auto k) RONDEL_LAMBDA { factors[k] = Vec(left[k]); });
  for_each_vector(width, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
    Vec sum = Vec::load(sums + i);
    unrolled<Terms>([&](auto k)
                        RONDEL_LAMBDA { sum = mul_add(factors[k], lanes.load(right.row(k) + i), sum); });
    sum.store(sums + i);
  });
}

// The sums stay in L1 while the operand is read along its rows.
void multiply_along_rows(const Gemm& gemm, Interval columns) {
  constexpr int64_t room = 4096;
  constexpr int terms = 4;
  alignas(64) float sums[room];
  const int64_t widest = room / gemm.rows / kLineFloats * kLineFloats;
  for (int64_t column = columns.begin; column < columns.end; column += widest) {
    const int64_t width = std::min(widest, columns.end - column);
    const int64_t stride = round_up(width, kLanes);
    const Matrix<const float> right = gemm.right.source.from(0, column);
    for (int64_t block = 0; block < gemm.right.depth; block += kSumBlock) {
      const int64_t end = std::min(block + kSumBlock, gemm.right.depth);
      for (int64_t i = 0; i < gemm.rows * stride; i += kLanes) Vec(0.0F).store(sums + i);
      int64_t k = block;
      for (; k + terms <= end; k += terms) {
        for (int64_t row = 0; row < gemm.rows; ++row)
          add_rows<terms>(gemm.left.row(row) + k, right.from(k), width, sums + row * stride);
      }
      for (; k < end; ++k) {
        for (int64_t row = 0; row < gemm.rows; ++row)
          add_rows<1>(gemm.left.row(row) + k, right.from(k), width, sums + row * stride);
      }
      for (int64_t row = 0; row < gemm.rows; ++row) {
        for_each_vector(width, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
          add_block(gemm, row, block, column + i, Vec::load(sums + row * stride + i), lanes);
        });
      }
    }
  }
}

}  // namespace

int64_t multiply_unpacked_rows(const Gemm& gemm, Interval columns) {
  if (gemm.right.transposed) {
    int64_t done = columns.begin;
    unrolled<kMaxUnpackedRows>([&](auto i) RONDEL_LAMBDA {
      if (gemm.rows == i + 1 && gemm.right.depth % 4 == 0)
        done = multiply_by_transposed<i + 1>(gemm, columns);
    });
    return done;
  }
  // A small output has too few independent sums to hide their latency.
  if (gemm.rows > kMaxUnpackedRows || gemm.rows * columns.size() < 8 * kLanes) return columns.begin;
  multiply_along_rows(gemm, columns);
  return columns.end;
}

}  // namespace rondel::cpu::RONDEL_ISA
