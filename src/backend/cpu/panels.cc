#include "backend/cpu/panels.h"

#include <algorithm>

#include "backend/cpu/int8_gemm.h"
#include "backend/cpu/kernels.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Copies `count` rows of up to a panel's width.
void copy_rows(Matrix<const float> from, int64_t count, int64_t width, float* panel) {
  for (int64_t k = 0; k < count; ++k) {
    const float* row = from.row(k);
    float* to = panel + k * kPanelWidth;
    if (width == kPanelWidth) {
      unrolled<kPanelVectors>([&](auto v)
                                  RONDEL_LAMBDA { Vec::load(row + v * kLanes).store(to + v * kLanes); });
    } else {
      for_each_vector(width, [&](int64_t i, auto lanes) RONDEL_LAMBDA { lanes.load(row + i).store(to + i); });
    }
  }
}

void pack_halves(const Operand& operand, Interval columns, uint16_t* packed) {
  constexpr int64_t run = 64;
  const DType dtype = operand.precision == Precision::fp16 ? DType::float16 : DType::bfloat16;
  for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    for (int64_t k = 0; k < operand.depth; k += run) {
      const Interval depth = Interval{k, k + run}.below(operand.depth);
      float panel[run * kPanelWidth] = {};
      pack_panel(operand, depth, column, panel);
      from_float32(dtype, panel, depth.size() * kPanelWidth,
                   packed + column * operand.depth + k * kPanelWidth);
    }
  }
}

}  // namespace

void transpose(Matrix<const float> from, int64_t rows, int64_t columns, Matrix<float> to) {
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t i = 0; i < rows; i += kLanes) {
    const int64_t height = std::min(kLanes, rows - i);
    int64_t j = 0;
    if (height == kLanes) {
      for (; j < whole_columns; j += 4) {
        // Prefetches the next rows, which are too short or too far apart for the hardware prefetcher.
        if (j % kLineFloats == 0) {
          unrolled<kLanes>([&](auto r)
                               RONDEL_LAMBDA { __builtin_prefetch(from.row(i + kLanes + r) + j, 0, 2); });
        }
        Vec block[4];
        load_columns(from.row(i) + j, from.stride, block);
        unrolled<4>([&](auto c) RONDEL_LAMBDA { block[c].store(to.row(j + c) + i); });
      }
    }
    for (; j < columns; ++j) {
      Vec(0.0F).store(to.row(j) + i);
      for (int64_t lane = 0; lane < height; ++lane) to.row(j)[i + lane] = from.row(i + lane)[j];
    }
  }
}

void pack_panel(const Operand& operand, Interval depth, int64_t column, float* panel) {
  const int64_t width = std::min(kPanelWidth, operand.columns - column);
  if (operand.transposed) {
    transpose(operand.source.from(column, depth.begin), width, depth.size(), {panel, kPanelWidth});
  } else {
    copy_rows(operand.source.from(depth.begin, column), depth.size(), width, panel);
  }
}

void pack(const Operand& operand, Interval columns, float* packed) {
  if (operand.precision == Precision::int8) return pack_int8(operand, columns, packed);
  if (operand.precision != Precision::ieee)
    return pack_halves(operand, columns, reinterpret_cast<uint16_t*>(packed));
  const auto pack_piece = [&](Interval depth, int64_t column) {
    pack_panel(operand, depth.below(operand.depth), column,
               packed + column * operand.depth + depth.begin * kPanelWidth);
  };
  // Either way the source is read along its rows, a few at a time, which the prefetchers can follow.
  if (operand.transposed) {
    constexpr int64_t run = 16 * kLineFloats;
    for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
      for (int64_t k = 0; k < operand.depth; k += run) pack_piece({k, k + run}, column);
    }
  } else {
    constexpr int64_t run = 8;
    for (int64_t k = 0; k < operand.depth; k += run) {
      for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
        pack_piece({k, k + run}, column);
      }
    }
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
