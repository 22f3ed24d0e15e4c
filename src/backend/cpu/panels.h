// The right-hand side of a matrix product, and its copy into the order that the tiles read.
#pragma once

#include <cstdint>

#include "backend/cpu/simd.h"
#include "base/matrix.h"
#include "base/precision.h"
#include "base/range.h"

namespace rondel::cpu::RONDEL_ISA {

// A panel's row is whole cache lines and at least two vectors.

inline constexpr int kPanelVectors = kLanes < kLineFloats ? kLineFloats / kLanes : 2;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

// A [depth, columns] matrix.
struct Operand {
  int64_t depth = 0;
  int64_t columns = 0;
  Matrix<const float> source = {};
  bool transposed = false;  // `source` is [columns, depth], as a weight is in the forward pass
  // [panels, depth, kPanelWidth], zero up to the end of the last vector in use. Where this is null,
  // a product packs as it goes, which is faster for an operand that is used only once.
  const float* packed = nullptr;

  // Of the packed weights. In fp16 and bf16 the panels are as above, of narrower values; integer_product.h
  // has int8.
  Precision precision = Precision::ieee;

  // In floats.
  int64_t packed_size() const {
    const int64_t width = round_up(columns, kPanelWidth);
    if (precision == Precision::int8) return width * (ceil_div(depth, 4) + 2);
    return width * depth / (precision == Precision::ieee ? 1 : 2);
  }
};

// Packs the given columns, which start at a panel's edge, into their place in `packed`.
void pack(const Operand& operand, Range columns, float* packed);

// Packs rows `depth` of the panel that starts at `column` into [depth.size(), kPanelWidth].
void pack_panel(const Operand& operand, Range depth, int64_t column, float* panel);

// to[j][i] = from[i][j] for `from` of [rows, columns]. Rows of `to` are zero-filled to a whole vector.
void transpose(Matrix<const float> from, int64_t rows, int64_t columns, Matrix<float> to);

}  // namespace rondel::cpu::RONDEL_ISA
