#include "backend/cpu/int8_gemm.h"

#include <algorithm>

#include "backend/cpu/graph_kernels.h"
#include "backend/cpu/int8_dots.h"
#include "backend/cpu/tile.h"
#include "math/int8.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

constexpr int64_t kPanelColumns = 16;
constexpr int64_t kGroupBytes = 4 * kPanelColumns;  // four terms of a panel
constexpr int kWideVectors = kRegisters / 8;        // vectors in a tile of several rows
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

// Some rows of a GEMM, with their left side quantised.
struct Block {
  const Gemm& gemm;
  Layout layout;
  int64_t first;
  const int8_t* codes;        // [rows, 4 * groups]
  const float* scales;        // null to store the sums themselves, as int32
  const int32_t* shortfalls;  // for each row, how much too small Coding::sizes_and_signs makes its sums
};

template <class Dot, int Rows, int Vectors, class LastLanes>
__attribute__((noinline)) void multiply_tile(const Block& block, int64_t row, int64_t column,
                                             LastLanes last) {
  const Layout layout = block.layout;
  const float* const packed = block.gemm.right.packed;
  const int8_t* right[Vectors];
  const int8_t* left[Rows];
  Ints sums[Rows][Vectors];
  unrolled<Vectors>([&](auto v) RONDEL_LAMBDA {
    right[v] = reinterpret_cast<const int8_t*>(packed) + layout.byte_of(column + v * kLanes);
    // Each sum starts from the correction for the error that its Coding introduces.
    unrolled<Rows>([&](auto r) RONDEL_LAMBDA {
      sums[r][v] = Dot::kCoding == Coding::plus_128 ? load_ints(packed + layout.sums + column + v * kLanes)
                                                    : all_ints(block.shortfalls[row + r]);
    });
  });
  unrolled<Rows>([&](auto r) RONDEL_LAMBDA { left[r] = block.codes + (row + r) * 4 * layout.groups; });
#pragma GCC unroll 1  // if this is unrolled, g++ stores every sum in each iteration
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
  const Matrix<float> out = block.gemm.out.from(block.first + row, column);
  if (block.scales == nullptr) {
    return for_each_sum<Rows, Vectors>(last, [&](auto r, auto v, auto lanes) RONDEL_LAMBDA {
      lanes.store(bits_as_floats(sums[r][v]), out.row(r) + v * kLanes);
    });
  }
  static constexpr float zeros[Vectors * kLanes] = {};
  const Matrix<const float> addend =
      block.gemm.addend ? block.gemm.addend.from(block.first + row, column) : Matrix<const float>{zeros, 0};
  const float* const scales = block.scales + row;
  for_each_sum<Rows, Vectors>(last, [&](auto r, auto v, auto lanes) RONDEL_LAMBDA {
    const Vec scale = Vec(scales[r]) * Vec::load(packed + layout.scales + column + v * kLanes);
    lanes.store(mul_add(as_floats(sums[r][v]), scale, lanes.load(addend.row(r) + v * kLanes)),
                out.row(r) + v * kLanes);
  });
}

// Computes tiles of Rows rows from `row` on, and then one shorter tile for the remaining rows.
template <class Dot, int Rows, int Vectors, class LastLanes>
RONDEL_INLINE void multiply_strip(const Block& block, int64_t row, int64_t rows, int64_t column,
                                  LastLanes last) {
  for (; row + Rows <= rows; row += Rows) multiply_tile<Dot, Rows, Vectors>(block, row, column, last);
  if constexpr (Rows > 1) multiply_strip<Dot, Rows - 1, Vectors>(block, row, rows, column, last);
}

template <class Dot>
void multiply_block(const Block& block, int64_t rows, Interval columns) {
  int64_t column = columns.begin;
  const auto strips = [&]<int Rows, int Vectors>() RONDEL_LAMBDA {
    const int64_t count = (columns.end - column) / (Vectors * kLanes);
    for (int64_t i = 0; i < count; ++i)
      multiply_strip<Dot, Rows, Vectors>(
          block, 0, rows, column + (block.gemm.backwards ? count - 1 - i : i) * Vectors * kLanes, AllLanes{});
    column += count * Vectors * kLanes;
  };
  // With one row, a tile spans more columns, to have enough independent sums.
  if (rows == 1) strips.template operator()<1, 8>();
  strips.template operator()<Dot::kRows, kWideVectors>();
  strips.template operator()<Dot::kRows, 1>();
  if (column < columns.end)
    multiply_strip<Dot, Dot::kRows, 1>(block, 0, rows, column, FirstLanes{columns.end - column});
}

// Stores code_at(k) for each term of a row in `codes`, and returns its shortfall. The terms that pad the last
// group of four are multiplied by weights of zero.
template <Coding Kind, class CodeAt>
RONDEL_INLINE int32_t encode(const CodeAt& code_at, int64_t depth, int8_t* codes) {
  constexpr bool splits = Kind == Coding::sizes_and_signs;
  std::fill_n(codes + round_up(depth, 4) - 4, 4, 0);
  if constexpr (splits) std::fill_n(codes + kSignsOffset + round_up(depth, 4) - 4, 4, 0);
  int32_t shortfall = 0;
  RONDEL_INDEPENDENT_ITERATIONS
  for (int64_t k = 0; k < depth; ++k) {
    const int8_t code = code_at(k);
    const auto sign = static_cast<int8_t>(splits && code < 0 ? -1 : 0);
    const auto size = static_cast<int8_t>((code ^ sign) - sign);
    codes[k] = Kind == Coding::plus_128 ? static_cast<int8_t>(code + 128) : size;
    if constexpr (splits) codes[kSignsOffset + k] = sign;
    shortfall += static_cast<uint8_t>(size & sign);
  }
  return shortfall;
}

// How many rows' codes a block holds.
template <class Dot>
RONDEL_INLINE int64_t rows_in_block(const Layout& layout) {
  const int64_t nbytes = Dot::kCoding == Coding::sizes_and_signs ? kSignsOffset : 2 * kSignsOffset;
  const int64_t room = std::min(kMostRows, nbytes / (4 * layout.groups));
  return room > Dot::kRows ? room / Dot::kRows * Dot::kRows : room;
}

template <class Dot>
__attribute__((noinline)) void multiply_with(const Gemm& gemm, Interval columns) {
  const Layout layout(gemm.right);
  const int64_t depth = gemm.right.depth;
  alignas(64) int8_t codes[2 * kSignsOffset];
  float scales[kMostRows];
  int32_t shortfalls[kMostRows];
  const int64_t step = rows_in_block<Dot>(layout);
  for (int64_t first = 0; first < gemm.rows; first += step) {
    const int64_t rows = std::min(step, gemm.rows - first);
    for (int64_t row = 0; row < rows; ++row) {
      const float* const values = gemm.left.row(first + row);
      const math::Int8Scale scale = math::Int8Scale::of(values, depth);
      scales[row] = scale.scale;
      shortfalls[row] = encode<Dot::kCoding>([&](int64_t k) RONDEL_LAMBDA { return scale.code(values[k]); },
                                             depth, codes + row * 4 * layout.groups);
    }
    multiply_block<Dot>({gemm, layout, first, codes, scales, shortfalls}, rows, columns);
  }
}

// With both sides as int8, sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za).
template <class Dot>
__attribute__((noinline)) void multiply_integers_with(const IntegerGemm& given) {
  const int64_t depth = given.depth;
  const int64_t columns = given.columns;
  const Operand right{depth, columns, {}, false, given.packed, Precision::int8};
  const Gemm gemm{given.rows, {}, right, {reinterpret_cast<float*>(given.out), columns}};
  const Layout layout(right);
  const uint8_t flip = given.is_signed ? 0 : 0x80;
  const int32_t left_zero = given.left_zero - flip;
  using Word __attribute__((may_alias)) = int32_t;
  const auto* const right_zeros = reinterpret_cast<const Word*>(given.packed + layout.scales);
  const auto* const right_sums = reinterpret_cast<const Word*>(given.packed + layout.sums);
  alignas(64) int8_t codes[2 * kSignsOffset];
  int32_t shortfalls[kMostRows];
  int32_t left_sums[kMostRows];
  const int64_t step = rows_in_block<Dot>(layout);
  for (int64_t first = 0; first < given.rows; first += step) {
    const int64_t rows = std::min(step, given.rows - first);
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* const bytes = given.left.row(first + row);
      const auto code_at = [&](int64_t k) RONDEL_LAMBDA { return static_cast<int8_t>(bytes[k] ^ flip); };
      shortfalls[row] = encode<Dot::kCoding>(code_at, depth, codes + row * 4 * layout.groups);
      uint32_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += static_cast<uint8_t>(bytes[k] ^ flip ^ 0x80U);
      left_sums[row] = static_cast<int32_t>(sum) - (left_zero + 128) * static_cast<int32_t>(depth);
    }
    multiply_block<Dot>({gemm, layout, first, codes, nullptr, shortfalls}, rows, {0, columns});
    for (int64_t row = 0; row < rows; ++row) {
      Word* const out = given.out + (first + row) * columns;
      RONDEL_INDEPENDENT_ITERATIONS
      for (int64_t c = 0; c < columns; ++c)
        out[c] += left_zero * (right_sums[c] >> 7) - right_zeros[c] * left_sums[row];
    }
  }
}

// Stores code_at(k) for each term of a column, then zeros, and the correction for Coding::plus_128.
template <class CodeAt>
RONDEL_INLINE void pack_column(const Layout& layout, int64_t column, int64_t depth, const CodeAt& code_at,
                               float* packed) {
  int8_t* const codes = reinterpret_cast<int8_t*>(packed) + layout.byte_of(column);
  int32_t sum = 0;
  for (int64_t k = 0; k < 4 * layout.groups; ++k)
    sum += codes[k / 4 * kGroupBytes + k % 4] = k < depth ? code_at(k) : int8_t{0};
  sum *= -128;
  __builtin_memcpy(packed + layout.sums + column, &sum, sizeof sum);
}

}  // namespace

void pack_int8(const Operand& operand, Interval columns, float* packed) {
  const Layout layout(operand);
  const Matrix<const float> source = operand.source;
  const int64_t stride = operand.transposed ? 1 : source.stride;
  for (int64_t column = columns.begin; column < round_up(columns.end, kPanelWidth); ++column) {
    const int64_t depth = column < operand.columns ? operand.depth : 0;
    const float* const values = depth == 0           ? nullptr
                                : operand.transposed ? source.row(column)
                                                     : source.data + column;
    const math::Int8Scale scale = math::Int8Scale::of(values, depth, stride);
    pack_column(
        layout, column, depth, [&](int64_t k) RONDEL_LAMBDA { return scale.code(values[k * stride]); },
        packed);
    packed[layout.scales + column] = scale.scale;
  }
}

// The zero points take the place of the scales.
void pack_integers(const int8_t* codes, const int32_t* zeros, int64_t depth, int64_t columns, float* packed) {
  const Layout layout(Operand{depth, columns});
  for (int64_t column = 0; column < round_up(columns, kPanelWidth); ++column) {
    pack_column(
        layout, column, column < columns ? depth : 0,
        [&](int64_t k) RONDEL_LAMBDA { return codes[k * columns + column]; }, packed);
  }
  __builtin_memcpy(packed + layout.scales, zeros, columns * sizeof(int32_t));
}

void multiply_integers(const IntegerGemm& gemm) {
  with_best_dot([&]<class Dot>(Dot) RONDEL_LAMBDA { multiply_integers_with<Dot>(gemm); });
}

void multiply_int8(const Gemm& gemm, Interval columns) {
  with_best_dot([&]<class Dot>(Dot) RONDEL_LAMBDA { multiply_with<Dot>(gemm, columns); });
}

}  // namespace rondel::cpu::RONDEL_ISA
