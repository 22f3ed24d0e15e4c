#include "backend/cpu/in_place_product.h"

#include <algorithm>

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Adds the sums of the block that starts at term k to the product's.
template <class Lanes>
RONDEL_INLINE void add_block(const Product& product, int64_t row, int64_t k, int64_t column, Vec sums,
                             Lanes lanes) {
  const Matrix<const float> addend = product.addend_at(k);
  lanes.store(addend ? lanes.load(addend.row(row) + column) + sums : sums, product.out.row(row) + column);
}

// The operand is transposed in registers, and never stored.
int64_t multiply_row_by_transposed(const Product& product, Range columns) {
  constexpr int vectors = 2;
  const float* const left = product.left.data;
  const Matrix<const float> source = product.right.source;
  const int64_t depth = product.right.depth;
  const int64_t end = columns.end - columns.size() % kPanelWidth;
  for (int64_t column = columns.begin; column < end; column += vectors * kLanes) {
    for (int64_t block = 0; block < depth; block += kSumBlock) {
      Vec sums[vectors] = {Vec(0.0F), Vec(0.0F)};
      for (int64_t k = block; k < std::min(block + kSumBlock, depth); k += 4) {
        unrolled<vectors>([&](auto v) RONDEL_LAMBDA {
          Vec weights[4];
          load_columns(source.row(column + v * kLanes) + k, source.stride, weights);
          unrolled<4>([&](auto i)
                          RONDEL_LAMBDA { sums[v] = mul_add(Vec(left[k + i]), weights[i], sums[v]); });
        });
      }
      unrolled<vectors>([&](auto v) RONDEL_LAMBDA {
        add_block(product, 0, block, column + v * kLanes, sums[v], AllLanes{});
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
void multiply_along_rows(const Product& product, Range columns) {
  constexpr int64_t room = 4096;
  constexpr int terms = 4;
  alignas(64) float sums[room];
  const int64_t widest = room / product.rows / kLineFloats * kLineFloats;
  for (int64_t column = columns.begin; column < columns.end; column += widest) {
    const int64_t width = std::min(widest, columns.end - column);
    const int64_t stride = round_up(width, kLanes);
    const Matrix<const float> right = product.right.source.from(0, column);
    for (int64_t block = 0; block < product.right.depth; block += kSumBlock) {
      const int64_t end = std::min(block + kSumBlock, product.right.depth);
      for (int64_t i = 0; i < product.rows * stride; i += kLanes) Vec(0.0F).store(sums + i);
      int64_t k = block;
      for (; k + terms <= end; k += terms) {
        for (int64_t row = 0; row < product.rows; ++row)
          add_rows<terms>(product.left.row(row) + k, right.from(k), width, sums + row * stride);
      }
      for (; k < end; ++k) {
        for (int64_t row = 0; row < product.rows; ++row)
          add_rows<1>(product.left.row(row) + k, right.from(k), width, sums + row * stride);
      }
      for (int64_t row = 0; row < product.rows; ++row) {
        for_each_vector(width, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
          add_block(product, row, block, column + i, Vec::load(sums + row * stride + i), lanes);
        });
      }
    }
  }
}

}  // namespace

int64_t multiply_in_place(const Product& product, Range columns) {
  if (product.right.transposed) {
    return product.rows == 1 && product.right.depth % 4 == 0 ? multiply_row_by_transposed(product, columns)
                                                             : columns.begin;
  }
  // Short rows leave too few sums to hide their latency.
  if (product.rows > kRowsInPlace || product.rows * columns.size() < 8 * kLanes) return columns.begin;
  multiply_along_rows(product, columns);
  return columns.end;
}

}  // namespace rondel::cpu::RONDEL_ISA
