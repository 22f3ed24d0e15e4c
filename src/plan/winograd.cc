// The step for wide 3 x 3 convolutions. Its kernel is in backend/cpu/winograd.cc.
#include <algorithm>
#include <array>

#include "plan/convolution_step.h"
#include "plan/map.h"
#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

constexpr int64_t kMostTiles = 48;

// Few enough for the transformed values to stay in L2, unless it takes more to repay reading the weights.
int64_t tiles_per_band(int64_t inputs, int64_t outputs) {
  return inputs * outputs > (16 << 10) ? kMostTiles : 24;
}

int64_t scratch_per_worker(int64_t inputs, int64_t outputs) {
  return WinogradArgs::scratch_size(tiles_per_band(inputs, outputs), inputs, outputs);
}

// A tile's two outputs along an axis are a dilation apart, so each block of two dilations has that many
// tiles.
struct TiledAxis {
  int64_t input;
  int64_t output;
  int64_t pad;
  int64_t stride;  // in x
  int64_t dilation;

  // How many tiles start before this position.
  int64_t tiles_before(int64_t position) const {
    return position / (2 * dilation) * dilation + std::min(position % (2 * dilation), dilation);
  }
  int64_t start_of(int64_t tile) const {
    return dilation == 1 ? 2 * tile : tile / dilation * dilation + tile;
  }
  // Which of a tile's four inputs lie inside x.
  Interval inside(int64_t start) const {
    const auto count_before = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(position - (start - pad), 0);
      return dilation == 1 ? distance : ceil_div(distance, dilation);
    };
    return {count_before(0), count_before(input)};
  }
  int64_t outputs(int64_t start) const { return start + dilation < output ? 2 : 1; }
};

class WinogradStep : public ConvolutionStep {
 public:
  WinogradStep(const Value& y, const Value& scratch, const Values& read, const Sliding& sliding)
      : ConvolutionStep(y, scratch, read, sliding, 2 * sliding.axes[0].dilation),
        inputs_(read[0].shape[1].fixed()),
        outputs_(y.shape[1].fixed()),
        image_stride_(read[0].strides[0]) {
    for (const int a : {0, 1})
      axes_[a] = {read[0].shape[2 + a], y.shape[2 + a], sliding.axes[a].pad, read[0].strides[2 + a],
                  sliding.axes[a].dilation};
    estimate.cost.flops = y.numel() * inputs_ * 8;
    share_out(y.numel() * inputs_ * 4, y.shape[0] * ((y.shape[2] - 1) / (2 * axes_[0].dilation) + 1));
  }

 private:
  struct Axis {
    BoundSize input;
    BoundSize output;
    BoundSize pad;
    BoundSize stride;
    int64_t dilation;

    TiledAxis in(const Frame& frame) const {
      return {frame[input], frame[output], frame[pad], frame[stride], dilation};
    }
  };

  // Takes a few whole blocks of rows at a time, which are one interval of the output, also across images.
  void run_share(const Frame& frame) const override {
    const TiledAxis down = axes_[0].in(frame);
    const TiledAxis across = axes_[1].in(frame);
    const int64_t block_rows = 2 * down.dilation;
    const int64_t blocks = ceil_div(down.output, block_rows);  // in an image
    const int64_t together =
        ceil_div(2 * tiles_per_band(inputs_, outputs_), down.dilation * across.tiles_before(across.output));
    const Interval mine = frame.workers.share(frame[images_] * blocks);
    const int64_t pieces = ceil_div(mine.size(), together);
    const auto row_of = [&](int64_t block) {
      return block / blocks * down.output + block % blocks * block_rows;
    };
    PollTimer poll;
    for (int64_t k = 0; k < pieces; ++k) {
      const Interval piece = mine.piece(k, pieces);
      const Interval rows{row_of(piece.begin), row_of(piece.end)};
      compute_rows(frame, 0, rows);
      if (epilogue != nullptr)
        epilogue->run_on(frame, {rows.begin * frame[row_size_], rows.end * frame[row_size_]});
      if (poll.is_due(rows.size() * frame[row_size_] * inputs_ * 4) && poll_cancellation()) return;
    }
  }

  // Here the rows may go on into the next images.
  void compute_rows(const Frame& frame, int64_t first_image, Interval rows) const override {
    const TiledAxis down = axes_[0].in(frame);
    const TiledAxis across = axes_[1].in(frame);
    const int64_t tile_rows = down.tiles_before(down.output);
    const int64_t tile_columns = across.tiles_before(across.output);
    const auto first_tile = [&](int64_t row) {
      return ((first_image + row / down.output) * tile_rows + down.tiles_before(row % down.output)) *
             tile_columns;
    };
    WinogradArgs args{at(frame, 2),
                      down.stride * down.dilation,
                      across.stride * across.dilation,
                      at(frame, 0),
                      frame[row_size_] * down.dilation,
                      outputs_ * across.dilation,
                      {},
                      inputs_,
                      outputs_,
                      at(frame, 3),
                      addresses.size() > 4 ? at(frame, 4) : nullptr,
                      at(frame, 1) + frame.workers.rank * scratch_per_worker(inputs_, outputs_)};
    const Interval all{first_tile(rows.begin), first_tile(rows.end)};
    const int64_t bands = ceil_div(all.size(), tiles_per_band(inputs_, outputs_));
    WinogradTile tiles[kMostTiles];
    for (int64_t k = 0; k < bands; ++k) {
      const Interval band = all.piece(k, bands);
      int64_t tile_column = band.begin % tile_columns;
      int64_t tile_row = band.begin / tile_columns % tile_rows;
      int64_t image = band.begin / tile_columns / tile_rows;
      for (WinogradTile& tile : std::span(tiles, band.size())) {
        const int64_t row = down.start_of(tile_row);
        const int64_t column = across.start_of(tile_column);
        tile = {image * frame[image_stride_] + (row - down.pad) * down.stride +
                    (column - across.pad) * across.stride,
                ((image * down.output + row) * across.output + column) * outputs_,
                down.inside(row),
                across.inside(column),
                down.outputs(row),
                across.outputs(column)};
        if (++tile_column < tile_columns) continue;
        tile_column = 0;
        if (++tile_row < tile_rows) continue;
        tile_row = 0;
        ++image;
      }
      args.tiles = std::span(tiles, band.size());
      kernels_.convolve_winograd(args);
    }
  }

  int64_t inputs_;
  int64_t outputs_;
  BoundSize image_stride_;
  Axis axes_[2];
};

// The filters [outputs, inputs, 3, 3] at each of the 16 points, as packed matrices [inputs, outputs].
Value transformed_filters(const Value& weights, int64_t inputs, int64_t outputs) {
  Builder& builder = weights.builder();
  const GraphKernels& kernels = *builder.backend().graph;
  const int64_t size = WinogradArgs::kPoints * kernels.packed_size(inputs, outputs, Precision::ieee);
  return builder.packed("winograd", {weights}, size, [&](float* packed) {
    const auto spread = [](double a, double b, double c) {
      return std::array{a, (a + b + c) / 2, (a - b + c) / 2, c};
    };
    const Tensor filters = builder.known(weights);
    const int64_t count = inputs * outputs;
    const Tensor points = builder.fresh({WinogradArgs::kPoints, count}, DType::float32);
    float* const to = points.data();
    const float* filter = filters.data();
    for (int64_t f = 0; f < count; ++f, filter += 9) {
      const std::array<double, 4> columns[] = {spread(filter[0], filter[3], filter[6]),
                                               spread(filter[1], filter[4], filter[7]),
                                               spread(filter[2], filter[5], filter[8])};
      for (int i = 0; i < 4; ++i) {
        const std::array<double, 4> row = spread(columns[0][i], columns[1][i], columns[2][i]);
        for (int j = 0; j < 4; ++j) to[(4 * i + j) * count + f] = static_cast<float>(row[j]);
      }
    }
    pack_matrices(kernels, {WinogradArgs::kPoints, inputs, outputs}, to, true, packed);
  });
}

}  // namespace

bool suits_winograd(const Value& weights, const Sliding& sliding) {
  constexpr int64_t fewest_channels = 24;  // with fewer, the transforms cost more than they save
  const auto is_plain = [](const ConvAxis& axis) { return axis.kernel == 3 && axis.stride == 1; };
  return !sliding.transposed && sliding.axes.size() == 2 && std::ranges::all_of(sliding.axes, is_plain) &&
         weights.is_constant() && weights.shape[0] == 1 &&
         min(weights.shape[1], weights.shape[2]) >= fewest_channels;
}

void convolve_by_winograd(const Value& y, const Value& x, const Value& weights, const Value& bias,
                          const Sliding& sliding) {
  Builder& builder = x.builder();
  const int64_t inputs = x.shape[1].fixed();
  const int64_t outputs = y.shape[1].fixed();
  const Value scratch =
      builder.allocate(DType::float32, {builder.threads() * scratch_per_worker(inputs, outputs)});
  scratch.buffer->is_scratch = true;
  Values read{x, transformed_filters(weights, inputs, outputs)};
  if (bias) read.push_back(dense(bias));
  builder.emit<WinogradStep>(y, scratch, read, sliding);
}

}  // namespace rondel::plan
