#include "backend/cpu/gemm.h"

#include <algorithm>
#include <array>

#include "backend/cpu/int8_gemm.h"
#include "backend/cpu/tile.h"
#include "backend/cpu/unpacked_gemm.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

constexpr int kAccumulators = kRegisters * 3 / 4;  // the other registers hold operands
constexpr int kMaxRows = 8;                        // each row takes a general register for its address
constexpr int kMaxVectors = 12;

// kRowBlock rows of `left` are multiplied by a panel while that panel is in L1. Meanwhile about kLeftFloats
// floats of `left` are kept in L2.
constexpr int64_t kRowBlock = 192;
constexpr int64_t kLeftFloats = 49152;

// Part of a GEMM: up to kSumBlock terms of the sum, for consecutive rows and a few vectors of columns.
struct Strip {
  int64_t depth;
  Matrix<const float> left;
  const void* right;
  int64_t panel_stride;
  Matrix<float> out;
  Matrix<const float> addend;
  int64_t last_lanes;  // columns in the last vector
  // The weights of the next strip, to prefetch. Each term moves `ahead_step` bytes further into them.
  const char* ahead;
  int64_t ahead_step;
  Prefetcher* prefetcher;
};

// Stores the first Count vectors of each row of a tile, plus the addend if there is one.
template <int Count, int Rows, int Vectors>
RONDEL_INLINE void store_vectors(const Vec (&sums)[Rows][Vectors], Matrix<const float> addend,
                                 Matrix<float> out) {
  const auto store = [&](const auto& value_at) RONDEL_LAMBDA {
    RONDEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      RONDEL_UNROLL
      for (int v = 0; v < Count; ++v) value_at(r, v).store(out.row(r) + v * kLanes);
    }
  };
  if (addend) {
    store([&](int r, int v) RONDEL_LAMBDA { return Vec::load(addend.row(r) + v * kLanes) + sums[r][v]; });
  } else {
    store([&](int r, int v) RONDEL_LAMBDA { return sums[r][v]; });
  }
}

// Stores the last vector of each row, where that vector is partial. Not inlined: a copy in each tile shape
// would make up a tenth of the library.
__attribute__((noinline)) void store_edge(const Strip& strip, int rows, int64_t column, const float* sums) {
  const FirstLanes lanes{strip.last_lanes};
  for (int row = 0; row < rows; ++row) {
    const Vec sum = Vec::load(sums + row * kLanes);
    lanes.store(strip.addend ? lanes.load(strip.addend.row(row) + column) + sum : sum,
                strip.out.row(row) + column);
  }
}

template <int Rows, int Vectors>
RONDEL_INLINE void store_tile(const Vec (&sums)[Rows][Vectors], const Strip& strip) {
  if (strip.last_lanes == kLanes) return store_vectors<Vectors>(sums, strip.addend, strip.out);
  store_vectors<Vectors - 1>(sums, strip.addend, strip.out);
  alignas(64) float edge[Rows * kLanes];
  RONDEL_UNROLL
  for (int r = 0; r < Rows; ++r) sums[r][Vectors - 1].store(edge + r * kLanes);
  store_edge(strip, Rows, (Vectors - 1) * kLanes, edge);
}

// Computes the first `count` tiles of Rows rows, and moves the strip past them.
template <class Weight, int Rows, int Vectors>
void multiply_tiles(Strip& strip, int64_t count) {
  // A tile of few rows is bound by its loads, and has none to spare for prefetching.
  constexpr bool prefetches = Rows > 2;
  constexpr int unroll = !kNativeVectors ? 1 : prefetches ? 8 : 4;
  // A strip of short tiles has few of them to share the prefetching, so each prefetches more often.
  constexpr int terms_per_prefetch = Rows <= 4 ? 1 : Rows == 5 ? 2 : 4;
  constexpr int panels = ceil_div(Vectors, kPanelVectors);
  const int64_t ahead_step = std::min<int64_t>(64, terms_per_prefetch * strip.ahead_step);
  const char* ahead = strip.ahead;
  for (; count > 0; --count) {
    if (strip.prefetcher != nullptr) strip.prefetcher->fetch_some();
    Vec sums[Rows][Vectors];
    const float* left[Rows];
    const Weight* right[panels];
    RONDEL_UNROLL
    for (int p = 0; p < panels; ++p)
      right[p] = static_cast<const Weight*>(strip.right) + p * strip.panel_stride;
    RONDEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      left[r] = strip.left.row(r);
      RONDEL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Vec(0.0F);
      if constexpr (prefetches) __builtin_prefetch(strip.out.row(r) + Vectors * kLanes - 1, 1);
    }
    add_terms<unroll>(left, right, strip.depth, sums, [&](int k) RONDEL_LAMBDA {
      if (prefetches && k % terms_per_prefetch == 0) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += ahead_step;
      }
    });
    store_tile(sums, strip);
    strip.left = strip.left.from(Rows);
    strip.out = strip.out.from(Rows);
    strip.addend = strip.addend.from(Rows);
  }
  strip.ahead = ahead;
}

using TileKernel = void (*)(Strip&, int64_t);

// The most rows in a tile of 16-bit weights. For more than two such tiles, the weights are converted to
// float32 once for all the rows, and not in each tile.
constexpr int kMaxLowPrecisionRows = kNativeVectors ? 4 : 1;

template <class Weight = float>
constexpr int tallest_tile(int vectors) {
  return std::min(sizeof(Weight) == 4 ? kMaxRows : kMaxLowPrecisionRows, kAccumulators / vectors);
}

// The kernel for each tile shape, and the most rows that a tile of each width can have.
struct TileTable {
  TileKernel kernel[kMaxVectors + 1][kMaxRows + 1] = {};
  int tallest[kMaxVectors + 1] = {};
};

template <class Weight, int Vectors = 1, int Rows = 1>
constexpr TileTable make_tile_table(TileTable table = {}) {
  if constexpr (Vectors > kMaxVectors) {
    return table;
  } else if constexpr (Rows > tallest_tile<Weight>(Vectors)) {
    return make_tile_table<Weight, Vectors + 1>(table);
  } else {
    table.kernel[Vectors][Rows] = multiply_tiles<Weight, Rows, Vectors>;
    table.tallest[Vectors] = Rows;
    return make_tile_table<Weight, Vectors, Rows + 1>(table);
  }
}

template <class Weight>
constexpr TileTable kTiles = make_tile_table<Weight>();

template <class Weight = float>
void multiply_strip(Strip& strip, int64_t rows, int64_t columns) {
  const int64_t vectors = ceil_div(columns, kLanes);
  strip.last_lanes = columns - (vectors - 1) * kLanes;
  const TileKernel* const kernels = kTiles<Weight>.kernel[vectors];
  const int64_t tallest = kTiles<Weight>.tallest[vectors];
  strip.ahead_step = kPanelWidth * sizeof(Weight);
  if (rows <= tallest) return kernels[rows](strip, 1);
  // Tiles of nearly equal height: a short one has too few independent sums to hide their latency.
  const int64_t tiles = ceil_div(rows, tallest);
  const int64_t height = rows / tiles;
  const int64_t taller = rows % tiles;
  strip.ahead_step = ceil_div(strip.ahead_step, tiles);
  if (taller > 0) kernels[height + 1](strip, taller);
  kernels[height](strip, tiles - taller);
}

// The strip of `gemm` that starts at (row, k, column). The caller fills in the address of its weights.
RONDEL_INLINE Strip strip_at(const Gemm& gemm, int64_t row, int64_t k, int64_t column) {
  return {.depth = std::min(kSumBlock, gemm.right.depth - k),
          .left = gemm.left.from(row, k),
          .right = nullptr,
          .panel_stride = gemm.right.depth * kPanelWidth,
          .out = gemm.out.from(row, column),
          .addend = gemm.addend_at(k).from(row, column),
          .last_lanes = 0,
          .ahead = nullptr,
          .ahead_step = 0,
          .prefetcher = gemm.prefetcher};
}

template <class Weight>
void multiply_packed(const Gemm& gemm, Interval rows, Interval depth, Interval columns) {
  const Operand& right = gemm.right;
  // With few rows, a tile spans several panels, to have enough independent sums.
  const int64_t widest = std::clamp<int64_t>(kAccumulators / rows.size(), kPanelVectors, kMaxVectors);
  const int64_t panels = ceil_div(columns.size(), kPanelWidth);
  int64_t groups = ceil_div(panels, widest / kPanelVectors);
  const int64_t width = ceil_div(panels, groups) * kPanelWidth;
  // A last vector on its own would need a load for every multiply-add, so it joins the group before.
  if (groups > 1 && width == kPanelWidth && columns.size() - (groups - 1) * width <= kLanes) --groups;
  const int64_t last = columns.begin + (groups - 1) * width;
  const int64_t step = gemm.backwards ? -width : width;
  int64_t column = gemm.backwards ? last : columns.begin;
  for (int64_t group = 0; group < groups; ++group, column += step) {
    const Weight* const panel = reinterpret_cast<const Weight*>(right.packed) + column * right.depth;
    const Weight* const next_panel = group + 1 < groups ? panel + step * right.depth : panel;
    for (int64_t k = depth.begin; k < depth.end; k += kSumBlock) {
      Strip strip = strip_at(gemm, rows.begin, k, column);
      strip.right = panel + k * kPanelWidth;
      strip.ahead =
          reinterpret_cast<const char*>(k + kSumBlock < depth.end ? panel + (k + kSumBlock) * kPanelWidth
                                                                  : next_panel + depth.begin * kPanelWidth);
      multiply_strip<Weight>(strip, rows.size(), column == last ? columns.end - column : width);
    }
  }
}

// `multiply_packed` for one row, with less set-up: in a small layer the set-up would take as long as a tile.
template <class Weight>
void multiply_packed_row(const Gemm& gemm, Interval columns) {
  const int64_t depth = gemm.right.depth;
  const int64_t panels = ceil_div(columns.size(), kPanelWidth);
  const int64_t groups = ceil_div(panels, std::min(kAccumulators, kMaxVectors) / kPanelVectors);
  const int64_t width = kPanelWidth * (groups == 1 ? panels : ceil_div(panels, groups));
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t column = columns.begin + (gemm.backwards ? groups - 1 - group : group) * width;
    const int64_t count = std::min(width, columns.end - column);
    const int64_t vectors = ceil_div(count, kLanes);
    for (int64_t k = 0; k < depth; k += kSumBlock) {
      Strip strip = strip_at(gemm, 0, k, column);
      strip.right = reinterpret_cast<const Weight*>(gemm.right.packed) + column * depth + k * kPanelWidth;
      strip.last_lanes = count - (vectors - 1) * kLanes;
      kTiles<Weight>.kernel[vectors][1](strip, 1);
    }
  }
}

// For each panel, calls fill(depth, column, panel) and multiplies by the result. `fill` returns an address to
// prefetch meanwhile. Not inlined, so that streams, whose weights are packed, need no stack for the panel.
template <class Fill>
__attribute__((noinline)) void multiply_by_panels(const Gemm& gemm, Interval rows, Interval depth,
                                                  Interval columns, const Fill& fill) {
  alignas(64) float panel[kSumBlock * kPanelWidth];
  for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    for (int64_t k = depth.begin; k < depth.end; k += kSumBlock) {
      Strip strip = strip_at(gemm, rows.begin, k, column);
      strip.right = panel;
      strip.ahead = static_cast<const char*>(fill(Interval{k, k + strip.depth}, column, panel));
      multiply_strip(strip, rows.size(), std::min(kPanelWidth, columns.end - column));
    }
  }
}

void multiply_unpacked(const Gemm& gemm, Interval rows, Interval depth, Interval columns) {
  multiply_by_panels(gemm, rows, depth, columns,
                     [&](Interval terms, int64_t column, float* panel) -> const void* {
                       pack_panel(gemm.right, terms, column, panel);
                       return panel;
                     });
}

// Whether `multiply_with_lanes_across_rows` is faster than transposing the operand: the rows are few, and
// leave few lanes empty.
bool suits_lanes_across_rows(const Gemm& gemm) {
  constexpr int64_t most_rows = 32;
  return gemm.right.transposed && gemm.rows > kMaxUnpackedRows &&
         gemm.rows <= std::min(most_rows, gemm.right.depth) &&
         round_up(gemm.rows, kLanes) - gemm.rows <= kLanes * 5 / 8;
}

// Computes the transpose of the result. The operand is then the left side, which tiles read where it lies,
// and only the few rows are packed. Each sum has the same terms in the same order.
__attribute__((noinline)) void multiply_with_lanes_across_rows(const Gemm& gemm, Interval columns) {
  constexpr int64_t group = 48;
  alignas(64) float panel[kSumBlock * kPanelWidth];
  alignas(64) float sums[group * kPanelWidth] = {};
  for (int64_t row = 0; row < gemm.rows; row += kPanelWidth) {
    const int64_t rows = std::min(kPanelWidth, gemm.rows - row);
    for (int64_t k = 0; k < gemm.right.depth; k += kSumBlock) {
      const int64_t depth = std::min(kSumBlock, gemm.right.depth - k);
      transpose(gemm.left.from(row, k), rows, depth, {panel, kPanelWidth});
      for (int64_t column = columns.begin; column < columns.end; column += group) {
        const int64_t width = std::min(group, columns.end - column);
        for (int64_t first = 0; first < width; first += kMaxRows) {
          const Matrix<const float> weights = gemm.right.source.from(column + first, k);
          Strip strip{};
          strip.depth = depth;
          strip.left = weights;
          strip.right = panel;
          strip.out = {sums + first * kPanelWidth, kPanelWidth};
          strip.ahead = reinterpret_cast<const char*>(weights.row(kMaxRows));
          multiply_strip(strip, std::min<int64_t>(kMaxRows, width - first), round_up(rows, kLanes));
        }
        for_each_vector(width, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
          for (int64_t first = 0; first < rows; first += 4) {
            Vec four[4];
            load_columns(sums + i * kPanelWidth + first, kPanelWidth, four);
            for (int64_t r = first; r < std::min(first + 4, rows); ++r)
              add_block(gemm, row + r, k, column + i, four[r - first], lanes);
          }
        });
      }
    }
  }
}

template <class Weight>
void multiply_low_precision(const Gemm& gemm, Interval rows, Interval depth, Interval columns) {
  if (rows.size() <= int64_t{2} * kMaxLowPrecisionRows)
    return multiply_packed<Weight>(gemm, rows, depth, columns);
  multiply_by_panels(gemm, rows, depth, columns,
                     [&](Interval terms, int64_t column, float* panel) -> const void* {
                       const Weight* const weights = reinterpret_cast<const Weight*>(gemm.right.packed) +
                                                     column * gemm.right.depth + terms.begin * kPanelWidth;
                       const int64_t count = terms.size() * kPanelWidth;
                       for (int64_t i = 0; i < count; i += kLanes) load_weights(weights + i).store(panel + i);
                       return weights + count;
                     });
}

// Multiplies a block of rows by weights that are stored as Weight.
template <class Weight>
void multiply_block(const Gemm& gemm, Interval rows, Interval depth, Interval columns) {
  if constexpr (!std::is_same_v<Weight, float>) {
    multiply_low_precision<Weight>(gemm, rows, depth, columns);
  } else if (gemm.right.packed == nullptr) {
    multiply_unpacked(gemm, rows, depth, columns);
  } else {
    multiply_packed<float>(gemm, rows, depth, columns);
  }
}

// Cuts the GEMM into blocks whose rows of `left` stay in L2.
template <class Weight>
RONDEL_INLINE void multiply_floats(const Gemm& gemm, Interval columns) {
  const int64_t depth = gemm.right.depth;
  if (gemm.prefetcher != nullptr) {
    const int64_t vectors = gemm.rows * ceil_div(columns.size(), kLanes);
    gemm.prefetcher->spread_over(ceil_div(vectors, kAccumulators) * ceil_div(depth, kSumBlock));
  }
  if (gemm.rows == 1 && gemm.right.packed != nullptr) return multiply_packed_row<Weight>(gemm, columns);
  const int64_t blocks = ceil_div(gemm.rows, kRowBlock);
  for (int64_t block = 0; block < blocks; ++block) {
    const Interval rows = Interval{0, gemm.rows}.piece(block, blocks, tallest_tile(kPanelVectors));
    const int64_t run =
        rows.size() * depth <= kLeftFloats ? depth : round_up(kLeftFloats / rows.size(), kSumBlock);
    for (int64_t k = 0; k < depth; k += run)
      multiply_block<Weight>(gemm, rows, Interval{k, k + run}.below(depth), columns);
  }
}

}  // namespace

void multiply(const Gemm& gemm, Interval columns) {
  if (gemm.rows <= 0) return;
  const bool is_packed = gemm.right.packed != nullptr;
  if (!is_packed) columns.begin = multiply_unpacked_rows(gemm, columns);
  if (columns.empty()) return;
  if (!is_packed && suits_lanes_across_rows(gemm)) return multiply_with_lanes_across_rows(gemm, columns);
  switch (is_packed ? gemm.right.precision : Precision::ieee) {
    case Precision::int8:
      return multiply_int8(gemm, columns);
    case Precision::fp16:
      return multiply_floats<Float16Weight>(gemm, columns);
    case Precision::bf16:
      return multiply_floats<BFloat16Weight>(gemm, columns);
    default:
      return multiply_floats<float>(gemm, columns);
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
