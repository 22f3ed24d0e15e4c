#include "backend/cpu/product.h"

#include <algorithm>
#include <array>

#include "backend/cpu/in_place_product.h"
#include "backend/cpu/integer_product.h"
#include "backend/cpu/tile.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

constexpr int kAccumulators = kRegisters * 3 / 4;  // the other registers hold operands
constexpr int kMaxRows = 8;                        // each row takes a general register for its address
constexpr int kMaxVectors = 12;

// The rows of `left` that meet a panel while it is in L1, and the floats of `left` kept in L2 meanwhile.
constexpr int64_t kRowBlock = 192;
constexpr int64_t kLeftFloats = 49152;

// One block of the sum, for a run of rows and a few vectors of columns.
struct Strip {
  int64_t depth;
  Matrix<const float> left;
  const void* right;
  int64_t panel_stride;
  Matrix<float> out;
  Matrix<const float> addend;
  int64_t last_lanes;  // columns in the last vector
  // What the next strip will read. Each term moves `ahead_step` bytes further into it.
  const char* ahead;
  int64_t ahead_step;
  Prefetcher* prefetcher;
};

// The first Count of each row.
template <int Count, int Rows, int Vectors>
RONDEL_INLINE void store_vectors(const Vec (&sums)[Rows][Vectors], Matrix<const float> addend,
                                 Matrix<float> out) {
  const auto store = [&](const auto& value_at) RONDEL_LAMBDA {
    unrolled<Rows>([&](auto r) RONDEL_LAMBDA {
      unrolled<Count>([&](auto v) RONDEL_LAMBDA { value_at(r, v).store(out.row(r) + v * kLanes); });
    });
  };
  if (addend) {
    store([&](int r, int v) RONDEL_LAMBDA { return Vec::load(addend.row(r) + v * kLanes) + sums[r][v]; });
  } else {
    store([&](int r, int v) RONDEL_LAMBDA { return sums[r][v]; });
  }
}

// The last vector of each row, where it is not whole. A copy in each kind of tile would be a tenth of the
// library.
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
  unrolled<Rows>([&](auto r) RONDEL_LAMBDA { sums[r][Vectors - 1].store(edge + r * kLanes); });
  store_edge(strip, Rows, (Vectors - 1) * kLanes, edge);
}

// Computes the first `count` tiles of Rows rows, and moves the strip past them.
template <class Weight, int Rows, int Vectors>
void multiply_tiles(Strip& strip, int64_t count) {
  // A short tile is bound by its loads, and has none to spare for prefetching.
  constexpr bool prefetches = Rows > 2;
  constexpr int unroll = !kNativeVectors ? 1 : prefetches ? 8 : 4;
  // Where tiles are lower there are fewer to share the fetching.
  constexpr int terms_per_prefetch = Rows <= 4 ? 1 : Rows == 5 ? 2 : 4;
  constexpr int panels = ceil_div(Vectors, kPanelVectors);
  const int64_t ahead_step = std::min<int64_t>(64, terms_per_prefetch * strip.ahead_step);
  const char* ahead = strip.ahead;
  for (; count > 0; --count) {
    if (strip.prefetcher != nullptr) strip.prefetcher->fetch_some();
    Vec sums[Rows][Vectors];
    const float* left[Rows];
    const Weight* right[panels];
    unrolled<panels>([&](auto p) RONDEL_LAMBDA {
      right[p] = static_cast<const Weight*>(strip.right) + p * strip.panel_stride;
    });
    unrolled<Rows>([&](auto r) RONDEL_LAMBDA {
      left[r] = strip.left.row(r);
      unrolled<Vectors>([&](auto v) RONDEL_LAMBDA { sums[r][v] = Vec(0.0F); });
      if constexpr (prefetches) __builtin_prefetch(strip.out.row(r) + Vectors * kLanes - 1, 1);
    });
    add_terms<unroll>(left, right, strip.depth, sums, [&](auto k) RONDEL_LAMBDA {
      if constexpr (prefetches && k % terms_per_prefetch == 0) {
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

// Past this, 16-bit weights are widened once for all the rows, and not in each tile.
constexpr int kMaxNarrowRows = kNativeVectors ? 4 : 1;

template <class Weight = float>
constexpr int tallest_tile(int vectors) {
  return std::min(sizeof(Weight) == 4 ? kMaxRows : kMaxNarrowRows, kAccumulators / vectors);
}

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

// The strip of `product` at this corner, but for where its right side lies.
RONDEL_INLINE Strip strip_at(const Product& product, int64_t row, int64_t k, int64_t column) {
  return {.depth = std::min(kSumBlock, product.right.depth - k),
          .left = product.left.from(row, k),
          .right = nullptr,
          .panel_stride = product.right.depth * kPanelWidth,
          .out = product.out.from(row, column),
          .addend = product.addend_at(k).from(row, column),
          .last_lanes = 0,
          .ahead = nullptr,
          .ahead_step = 0,
          .prefetcher = product.prefetcher};
}

template <class Weight>
void multiply_packed(const Product& product, Range rows, Range depth, Range columns) {
  const Operand& right = product.right;
  // With few rows, the independent sums come from several panels.
  const int64_t widest = std::clamp<int64_t>(kAccumulators / rows.size(), kPanelVectors, kMaxVectors);
  const int64_t panels = ceil_div(columns.size(), kPanelWidth);
  int64_t groups = ceil_div(panels, widest / kPanelVectors);
  const int64_t width = ceil_div(panels, groups) * kPanelWidth;
  // A last vector on its own would need a load for every multiply-add, so it joins the group before.
  if (groups > 1 && width == kPanelWidth && columns.size() - (groups - 1) * width <= kLanes) --groups;
  const int64_t last = columns.begin + (groups - 1) * width;
  const int64_t step = product.backwards ? -width : width;
  int64_t column = product.backwards ? last : columns.begin;
  for (int64_t group = 0; group < groups; ++group, column += step) {
    const Weight* const panel = reinterpret_cast<const Weight*>(right.packed) + column * right.depth;
    const Weight* const next_panel = group + 1 < groups ? panel + step * right.depth : panel;
    for (int64_t k = depth.begin; k < depth.end; k += kSumBlock) {
      Strip strip = strip_at(product, rows.begin, k, column);
      strip.right = panel + k * kPanelWidth;
      strip.ahead =
          reinterpret_cast<const char*>(k + kSumBlock < depth.end ? panel + (k + kSumBlock) * kPanelWidth
                                                                  : next_panel + depth.begin * kPanelWidth);
      multiply_strip<Weight>(strip, rows.size(), column == last ? columns.end - column : width);
    }
  }
}

// The same for one row, with less to work out: in a narrow layer that would take as long as a tile.
template <class Weight>
void multiply_packed_row(const Product& product, Range columns) {
  const int64_t depth = product.right.depth;
  const int64_t panels = ceil_div(columns.size(), kPanelWidth);
  const int64_t groups = ceil_div(panels, std::min(kAccumulators, kMaxVectors) / kPanelVectors);
  const int64_t width = kPanelWidth * (groups == 1 ? panels : ceil_div(panels, groups));
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t column = columns.begin + (product.backwards ? groups - 1 - group : group) * width;
    const int64_t count = std::min(width, columns.end - column);
    const int64_t vectors = ceil_div(count, kLanes);
    for (int64_t k = 0; k < depth; k += kSumBlock) {
      Strip strip = strip_at(product, 0, k, column);
      strip.right = reinterpret_cast<const Weight*>(product.right.packed) + column * depth + k * kPanelWidth;
      strip.last_lanes = count - (vectors - 1) * kLanes;
      kTiles<Weight>.kernel[vectors][1](strip, 1);
    }
  }
}

// Calls fill(depth, column, panel), which returns what to fetch meanwhile, and multiplies by that panel.
// Not inlined, so that streams, whose weights are packed, do not need stack for it.
template <class Fill>
__attribute__((noinline)) void multiply_by_panels(const Product& product, Range rows, Range depth,
                                                  Range columns, const Fill& fill) {
  alignas(64) float panel[kSumBlock * kPanelWidth];
  for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    for (int64_t k = depth.begin; k < depth.end; k += kSumBlock) {
      Strip strip = strip_at(product, rows.begin, k, column);
      strip.right = panel;
      strip.ahead = static_cast<const char*>(fill(Range{k, k + strip.depth}, column, panel));
      multiply_strip(strip, rows.size(), std::min(kPanelWidth, columns.end - column));
    }
  }
}

void multiply_unpacked(const Product& product, Range rows, Range depth, Range columns) {
  multiply_by_panels(product, rows, depth, columns,
                     [&](Range terms, int64_t column, float* panel) -> const void* {
                       pack_panel(product.right, terms, column, panel);
                       return panel;
                     });
}

template <class Weight>
void multiply_narrow(const Product& product, Range rows, Range depth, Range columns) {
  if (rows.size() <= int64_t{2} * kMaxNarrowRows)
    return multiply_packed<Weight>(product, rows, depth, columns);
  multiply_by_panels(product, rows, depth, columns,
                     [&](Range terms, int64_t column, float* panel) -> const void* {
                       const Weight* const narrow = reinterpret_cast<const Weight*>(product.right.packed) +
                                                    column * product.right.depth + terms.begin * kPanelWidth;
                       const int64_t count = terms.size() * kPanelWidth;
                       for (int64_t i = 0; i < count; i += kLanes) load_weights(narrow + i).store(panel + i);
                       return narrow + count;
                     });
}

}  // namespace

void multiply(const Product& product, Range columns) {
  if (product.rows <= 0) return;
  if (product.right.packed == nullptr) columns.begin = multiply_in_place(product, columns);
  if (columns.empty()) return;
  const Precision precision = product.right.precision;
  if (precision == Precision::int8) return multiply_integers(product, columns);
  const int64_t depth = product.right.depth;
  if (product.prefetcher != nullptr) {
    const int64_t vectors = product.rows * ceil_div(columns.size(), kLanes);
    product.prefetcher->spread_over(ceil_div(vectors, kAccumulators) * ceil_div(depth, kSumBlock));
  }
  if (product.rows == 1 && product.right.packed != nullptr) {
    return precision == Precision::fp16   ? multiply_packed_row<Half>(product, columns)
           : precision == Precision::bf16 ? multiply_packed_row<Brain>(product, columns)
                                          : multiply_packed_row<float>(product, columns);
  }
  const auto multiply_block = product.right.packed == nullptr ? multiply_unpacked
                              : precision == Precision::fp16  ? multiply_narrow<Half>
                              : precision == Precision::bf16  ? multiply_narrow<Brain>
                                                              : multiply_packed<float>;
  const int64_t blocks = ceil_div(product.rows, kRowBlock);
  for (int64_t block = 0; block < blocks; ++block) {
    const Range rows = Range{0, product.rows}.piece(block, blocks, tallest_tile(kPanelVectors));
    const int64_t run =
        rows.size() * depth <= kLeftFloats ? depth : round_up(kLeftFloats / rows.size(), kSumBlock);
    for (int64_t k = 0; k < depth; k += run)
      multiply_block(product, rows, Range{k, k + run}.below(depth), columns);
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
