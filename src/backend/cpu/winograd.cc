// 3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3), which takes 16 multiplications for four outputs instead
// of 36. The inputs and the products are transformed with additions alone, a vector of channels at a time.
#include "backend/cpu/gemm.h"
#include "backend/cpu/graph_kernels.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// One matrix of a row for each tile, for each of the 16 points. Each matrix starts a cache line later than it
// might, so that the points of a tile do not share a set of the cache.
struct PointMatrices {
  float* data;
  int64_t row_stride;
  int64_t point_stride;

  PointMatrices(float* first, int64_t tiles, int64_t channels)
      : data(first),
        row_stride(round_up(channels, kLineFloats)),
        point_stride(tiles * row_stride + kLineFloats) {}
  RONDEL_INLINE float* at(int64_t point, int64_t tile) const {
    return data + point * point_stride + tile * row_stride;
  }
};

RONDEL_INLINE void spread_along_line(Vec& a, Vec& b, Vec& c, Vec& d) {
  const Vec sum = b + c;
  a = a - c;
  d = b - d;
  c = c - b;
  b = sum;
}

void transform_inputs(const WinogradArgs& args, const float* zeros, PointMatrices to) {
  for (int64_t t = 0; t < std::ssize(args.tiles); ++t) {
    const WinogradTile& tile = args.tiles[t];
    const float* from[16];
    unrolled<16>([&](auto k) RONDEL_LAMBDA {
      const bool is_inside = k / 4 >= tile.rows.begin && k / 4 < tile.rows.end &&
                             k % 4 >= tile.columns.begin && k % 4 < tile.columns.end;
      from[k] = is_inside ? args.x + (tile.x + k / 4 * args.x_row + k % 4 * args.x_column) : zeros;
    });
    for_each_vector(args.inputs, [&](int64_t channel, auto lanes) RONDEL_LAMBDA {
      Vec d[16];
      unrolled<16>([&](auto k) RONDEL_LAMBDA { d[k] = lanes.load(from[k] + channel); });
      unrolled<4>([&](auto j) RONDEL_LAMBDA { spread_along_line(d[j], d[4 + j], d[8 + j], d[12 + j]); });
      unrolled<4>([&](auto i) RONDEL_LAMBDA {
        spread_along_line(d[4 * i], d[4 * i + 1], d[4 * i + 2], d[4 * i + 3]);
      });
      unrolled<16>([&](auto k) RONDEL_LAMBDA { d[k].store(to.at(k, t) + channel); });
    });
  }
}

void transform_outputs(const WinogradArgs& args, PointMatrices from) {
  for (int64_t t = 0; t < std::ssize(args.tiles); ++t) {
    const WinogradTile tile = args.tiles[t];
    for_each_vector(args.outputs, [&](int64_t channel, auto lanes) RONDEL_LAMBDA {
      Vec rows[2][4];
      unrolled<4>([&](auto j) RONDEL_LAMBDA {
        const auto point = [&](int i) RONDEL_LAMBDA { return lanes.load(from.at(4 * i + j, t) + channel); };
        const Vec second = point(1);
        const Vec third = point(2);
        rows[0][j] = point(0) + second + third;
        rows[1][j] = second - third - point(3);
      });
      const Vec bias = args.bias == nullptr ? Vec(0.0F) : lanes.load(args.bias + channel);
      unrolled<2>([&](auto i) RONDEL_LAMBDA {
        if (i >= tile.output_rows) return;
        float* const y = args.y + tile.y + i * args.y_row + channel;
        lanes.store(rows[i][0] + rows[i][1] + rows[i][2] + bias, y);
        if (tile.output_columns > 1)
          lanes.store(rows[i][1] - rows[i][2] - rows[i][3] + bias, y + args.y_column);
      });
    });
  }
}

}  // namespace

void convolve_winograd(const WinogradArgs& shared) {
  const WinogradArgs args = shared;  // a copy, so that the fields need not be reloaded after every store
  const int64_t tiles = std::ssize(args.tiles);
  float* const zeros = args.scratch;
  __builtin_memset(zeros, 0, args.inputs * sizeof(float));
  const PointMatrices inputs(zeros + round_up(args.inputs, kLineFloats), tiles, args.inputs);
  const PointMatrices products(inputs.at(WinogradArgs::kPoints, 0), tiles, args.outputs);
  transform_inputs(args, zeros, inputs);
  Operand weights{args.inputs, args.outputs, {}, false, args.weights};
  for (int64_t point = 0; point < WinogradArgs::kPoints; ++point, weights.packed += weights.packed_size()) {
    multiply({tiles,
              {inputs.at(point, 0), inputs.row_stride},
              weights,
              {products.at(point, 0), products.row_stride}},
             {0, args.outputs});
  }
  transform_outputs(args, products);
}

}  // namespace rondel::cpu::RONDEL_ISA
