// The right-hand side of a GEMM, and its packing into panels: strips of columns in the order that tiles read.
#pragma once

#include <cstdint>

#include "backend/cpu/simd.h"
#include "backend/precision.h"
#include "base/interval.h"
#include "base/matrix.h"

namespace rondel::cpu::RONDEL_ISA {

// A row of a panel is a whole number of cache lines, and at least two vectors.
inline constexpr int kPanelVectors = kLanes < kLineFloats ? kLineFloats / kLanes : 2;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

// The right-hand side of a GEMM: a [depth, columns] matrix.
struct Operand {
  int64_t depth = 0;
  int64_t columns = 0;
  Matrix<const float> source = {};
  bool transposed = false;  // `source` is [columns, depth], as a weight is in the forward pass
  // [panels, depth, kPanelWidth], padded with zeros to the end of the last vector in use. If this is null,
  // the GEMM packs as it goes, which is faster for an operand that is used only once.
  const float* packed = nullptr;

  // The precision of `packed`. In fp16 and bf16 the panels have the layout above, with 16-bit values;
  // int8_gemm.h gives the layout for int8.
  Precision precision = Precision::ieee;

  // The size of `packed`, in floats.
  int64_t packed_size() const {
    const int64_t width = round_up(columns, kPanelWidth);
    if (precision == Precision::int8) return width * (ceil_div(depth, 4) + 2);
    return width * depth / (precision == Precision::ieee ? 1 : 2);
  }
};

// Packs the given columns into their place in `packed`. `columns.begin` is a multiple of kPanelWidth.
void pack(const Operand& operand, Interval columns, float* packed);

// Packs rows `depth` of the panel that starts at `column` into [depth.size(), kPanelWidth].
void pack_panel(const Operand& operand, Interval depth, int64_t column, float* panel);

// to[j][i] = from[i][j] for `from` of [rows, columns]. Rows of `to` are zero-filled to a whole vector.
void transpose(Matrix<const float> from, int64_t rows, int64_t columns, Matrix<float> to);

}  // namespace rondel::cpu::RONDEL_ISA
