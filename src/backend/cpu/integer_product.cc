#include "backend/cpu/integer_product.h"

#include <algorithm>

#include "backend/cpu/integer_dots.h"
#include "backend/cpu/tile.h"
#include "math/int8.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

constexpr int64_t kPanelColumns = 16;
constexpr int64_t kGroupBytes = 4 * kPanelColumns;  // four terms of a panel
constexpr int kWideVectors = kRegisters / 8;        // of a tile with several rows
constexpr int64_t kMostRows = 96;

// Offsets in a packed operand, in floats.
struct Layout {
  int64_t groups;
  int64_t scales;
  int64_t sums;

  RONDEL_INLINE explicit Layout(const Operand& operand)
      : groups(ceil_div(operand.depth, 4)),
        scales(groups * round_up(operand.columns, kPanelWidth)),
        sums(scales + round_up(operand.columns, kPanelWidth)) {}

  RONDEL_INLINE int64_t byte_of(int64_t column) const {
    return column / kPanelColumns * groups * kGroupBytes + column % kPanelColumns * 4;
  }
};

// Some rows of a product, with their left side quantised.
struct Block {
  const Product& product;
  Layout layout;
  int64_t first;
  const int8_t* codes;  // [rows, 4 * groups]
  const float* scales;
  const int32_t* shortfalls;  // of each row's sums
};

template <class Dot, int Rows, int Vectors, class LastLanes>
__attribute__((noinline)) void multiply_tile(const Block& block, int64_t row, int64_t column,
                                             LastLanes last) {
  const Layout layout = block.layout;
  const float* const packed = block.product.right.packed;
  const int8_t* right[Vectors];
  const int8_t* left[Rows];
  Ints sums[Rows][Vectors];
  unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
    right[v] = reinterpret_cast<const int8_t*>(packed) + layout.byte_of(column + v * kLanes);
    // Each sum starts from what its coding will get wrong.
    unrolled<Rows>([&](auto r) RONDEL_LAMBDA {
      sums[r][v] = Dot::kCoding == Coding::plus_128 ? load_ints(packed + layout.sums + column + v * kLanes)
                                                    : all_ints(block.shortfalls[row + r]);
    });
  });
  unrolled<Rows>([&](auto r) RONDEL_LAMBDA { left[r] = block.codes + (row + r) * 4 * layout.groups; });
#pragma GCC unroll 1  // unrolled, g++ stores every sum on each turn
  for (int64_t k = 0; k < 4 * layout.groups; k += 4) {
    Ints weights[Vectors];
    unrolled<Rows>([&](auto r) RONDEL_LAMBDA {
      const typename Dot::Left codes = Dot::left(left[r] + k);
      unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
        if constexpr (r == 0) weights[v] = load_ints(right[v] + k * kPanelColumns);
        Dot::add(sums[r][v], codes, weights[v]);
      });
    });
  }
  const Matrix<float> out = block.product.out.from(block.first + row, column);
  static constexpr float zeros[Vectors * kLanes] = {};
  const Matrix<const float> addend = block.product.addend
                                         ? block.product.addend.from(block.first + row, column)
                                         : Matrix<const float>{zeros, 0};
  const float* const scales = block.scales + row;
  for_each_sum<Rows, Vectors>(last, [&](auto r, auto v, auto lanes) RONDEL_LAMBDA {
    const Vec scale = Vec(scales[r]) * Vec::load(packed + layout.scales + column + v * kLanes);
    lanes.store(mul_add(as_floats(sums[r][v]), scale, lanes.load(addend.row(r) + v * kLanes)),
                out.row(r) + v * kLanes);
  });
}

// Tiles of Rows rows from `row`, and then one of those that are left.
template <class Dot, int Rows, int Vectors, class LastLanes>
RONDEL_INLINE void multiply_strip(const Block& block, int64_t row, int64_t rows, int64_t column,
                                  LastLanes last) {
  for (; row + Rows <= rows; row += Rows) multiply_tile<Dot, Rows, Vectors>(block, row, column, last);
  if constexpr (Rows > 1) multiply_strip<Dot, Rows - 1, Vectors>(block, row, rows, column, last);
}

template <class Dot>
void multiply_block(const Block& block, int64_t rows, Range columns) {
  int64_t column = columns.begin;
  const auto strips = [&]<int Rows, int Vectors>() RONDEL_LAMBDA {
    const int64_t count = (columns.end - column) / (Vectors * kLanes);
    for (int64_t i = 0; i < count; ++i)
      multiply_strip<Dot, Rows, Vectors>(
          block, 0, rows, column + (block.product.backwards ? count - 1 - i : i) * Vectors * kLanes,
          AllLanes{});
    column += count * Vectors * kLanes;
  };
  // With one row, the independent sums come from more columns.
  if (rows == 1) strips.template operator()<1, 8>();
  strips.template operator()<Dot::kRows, kWideVectors>();
  strips.template operator()<Dot::kRows, 1>();
  if (column < columns.end)
    multiply_strip<Dot, Dot::kRows, 1>(block, 0, rows, column, FirstLanes{columns.end - column});
}

// Returns the row's shortfall. The terms that fill its last group meet weights of zero.
template <Coding Kind>
RONDEL_INLINE int32_t encode(const float* values, int64_t depth, math::Int8Scale scale, int8_t* codes) {
  constexpr bool splits = Kind == Coding::sizes_and_signs;
  std::fill_n(codes + round_up(depth, 4) - 4, 4, 0);
  if constexpr (splits) std::fill_n(codes + kSignsOffset + round_up(depth, 4) - 4, 4, 0);
  int32_t shortfall = 0;
  RONDEL_INDEPENDENT_ITERATIONS
  for (int64_t k = 0; k < depth; ++k) {
    const int8_t code = scale.code(values[k]);
    const auto sign = static_cast<int8_t>(splits && code < 0 ? -1 : 0);
    const auto size = static_cast<int8_t>((code ^ sign) - sign);
    codes[k] = Kind == Coding::plus_128 ? static_cast<int8_t>(code + 128) : size;
    if constexpr (splits) codes[kSignsOffset + k] = sign;
    shortfall += static_cast<uint8_t>(size & sign);
  }
  return shortfall;
}

template <class Dot>
__attribute__((noinline)) void multiply_with(const Product& product, Range columns) {
  const Layout layout(product.right);
  const int64_t depth = product.right.depth;
  alignas(64) int8_t codes[2 * kSignsOffset];
  float scales[kMostRows];
  int32_t shortfalls[kMostRows];
  const int64_t nbytes = Dot::kCoding == Coding::sizes_and_signs ? kSignsOffset : 2 * kSignsOffset;
  const int64_t room = std::min(kMostRows, nbytes / (4 * layout.groups));
  const int64_t step = room > Dot::kRows ? room / Dot::kRows * Dot::kRows : room;
  for (int64_t first = 0; first < product.rows; first += step) {
    const int64_t rows = std::min(step, product.rows - first);
    for (int64_t row = 0; row < rows; ++row) {
      const float* const values = product.left.row(first + row);
      const math::Int8Scale scale = math::Int8Scale::of(values, depth);
      scales[row] = scale.scale;
      shortfalls[row] = encode<Dot::kCoding>(values, depth, scale, codes + row * 4 * layout.groups);
    }
    multiply_block<Dot>({product, layout, first, codes, scales, shortfalls}, rows, columns);
  }
}

}  // namespace

void pack_integers(const Operand& operand, Range columns, float* packed) {
  const Layout layout(operand);
  const Matrix<const float> source = operand.source;
  const int64_t stride = operand.transposed ? 1 : source.stride;
  for (int64_t column = columns.begin; column < round_up(columns.end, kPanelWidth); ++column) {
    const int64_t depth = column < operand.columns ? operand.depth : 0;
    const float* const values = depth == 0           ? nullptr
                                : operand.transposed ? source.row(column)
                                                     : source.data + column;
    const math::Int8Scale scale = math::Int8Scale::of(values, depth, stride);
    int8_t* const codes = reinterpret_cast<int8_t*>(packed) + layout.byte_of(column);
    int32_t sum = 0;
    for (int64_t k = 0; k < 4 * layout.groups; ++k)
      sum += codes[k / 4 * kGroupBytes + k % 4] = k < depth ? scale.code(values[k * stride]) : int8_t{0};
    packed[layout.scales + column] = scale.scale;
    sum *= -128;
    __builtin_memcpy(packed + layout.sums + column, &sum, sizeof sum);
  }
}

void multiply_integers(const Product& product, Range columns) {
  with_best_dot([&]<class Dot>(Dot) RONDEL_LAMBDA { multiply_with<Dot>(product, columns); });
}

}  // namespace rondel::cpu::RONDEL_ISA
