// Convolutions and pooling, with channels along the vector lanes. Windows are read in place through
// lists of taps: nothing is padded or unfolded, and a list omits taps that fall outside the input.
#include "backend/cpu/graph_kernels.h"
#include "backend/cpu/tile.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

template <int Rows, int Vectors, class Lanes>
RONDEL_INLINE void start_sums(const float* bias, int64_t channel, Lanes last, Vec (&sums)[Rows][Vectors]) {
  for_each_sum<Rows, Vectors>(last, [&](auto r, auto v, auto lanes) RONDEL_LAMBDA {
    sums[r][v] = r > 0 ? sums[0][v] : bias == nullptr ? Vec(0.0F) : lanes.load(bias + channel + v * kLanes);
  });
}

// Computes `tiles` tiles of Rows pixels, for Vectors vectors of channels from `channel`.
template <int Rows, int Vectors, class Lanes>
__attribute__((noinline)) void convolve_tiles(const ConvArgs& args, const Pixel* pixels, int64_t tiles,
                                              int64_t channel, Lanes last) {
  constexpr int panels = ceil_div(Vectors, kPanelVectors);
  const int64_t panel_stride = args.depth * kPanelWidth;
  const float* const weights = args.weights + channel / kPanelWidth * panel_stride + channel % kPanelWidth;
  for (; tiles > 0; --tiles, pixels += Rows) {
    Vec sums[Rows][Vectors];
    start_sums(args.bias, channel, last, sums);
    for (const Tap& tap : args.taps) {
      const float* left[Rows];
      const float* right[panels];
      unrolled<Rows>([&](auto r) RONDEL_LAMBDA { left[r] = args.x + (pixels[r].x + tap.x); });
      unrolled<panels>(
          [&](auto p) RONDEL_LAMBDA { right[p] = weights + p * panel_stride + tap.weight * kPanelWidth; });
      add_terms<(kNativeVectors ? 4 : 1)>(left, right, tap.length, sums, [](auto /*term*/) RONDEL_LAMBDA {});
    }
    float* const y = args.y + channel;
    for_each_sum<Rows, Vectors>(last, [&](auto r, auto v, auto lanes) RONDEL_LAMBDA {
      lanes.store(sums[r][v], y + pixels[r].y + v * kLanes);
    });
  }
}

// Dispatches to the `convolve_tiles` for tiles of `height` pixels, where `height` is at most Rows.
template <int Rows, int Vectors, class Lanes>
RONDEL_INLINE void convolve_at_height(int64_t height, const ConvArgs& args, const Pixel* pixels,
                                      int64_t tiles, int64_t channel, Lanes last) {
  if (height == Rows) return convolve_tiles<Rows, Vectors>(args, pixels, tiles, channel, last);
  if constexpr (Rows > 1) convolve_at_height<Rows - 1, Vectors>(height, args, pixels, tiles, channel, last);
}

template <int Rows, int Vectors, class Lanes>
void convolve_strip(const ConvArgs& args, int64_t channel, Lanes last) {
  const auto count = static_cast<int64_t>(args.pixels.size());
  const int64_t tiles = ceil_div(count, Rows);
  const int64_t height = count / tiles;
  const int64_t taller = count % tiles;
  const Pixel* const pixels = args.pixels.data();
  if (taller > 0) convolve_at_height<Rows, Vectors>(height + 1, args, pixels, taller, channel, last);
  convolve_at_height<Rows, Vectors>(height, args, pixels + taller * (height + 1), tiles - taller, channel,
                                    last);
}

enum class Pool { weighted, sum, max };

template <Pool Kind, int Rows, int Vectors, class Lanes>
RONDEL_INLINE void pool_tile(const ConvArgs& args, const Pixel* pixels, int64_t channel, Lanes last) {
  Vec sums[Rows][Vectors];
  start_sums(args.bias, channel, last, sums);
  const float* x[Rows];
  unrolled<Rows>([&](auto r) RONDEL_LAMBDA { x[r] = args.x + (pixels[r].x + channel); });
  if constexpr (Kind == Pool::max) {
    for_each_sum<Rows, Vectors>(
        last, [&](auto r, auto v, auto) RONDEL_LAMBDA { sums[r][v] = Vec(-math::kInfinity<float>); });
  }
  for (const Tap& tap : args.taps) {
    Vec weights[Vectors];
    for_each_sum<Rows, Vectors>(last, [&](auto r, auto v, auto lanes) RONDEL_LAMBDA {
      const Vec value = lanes.load(x[r] + tap.x + v * kLanes);
      if constexpr (Kind == Pool::weighted) {
        if constexpr (r == 0)
          weights[v] = lanes.load(args.weights + tap.weight * args.channels + channel + v * kLanes);
        sums[r][v] = mul_add(value, weights[v], sums[r][v]);
      } else if constexpr (Kind == Pool::sum) {
        sums[r][v] = sums[r][v] + value;
      } else {
        // The second term is zero unless `value` is NaN, so a NaN reaches the result.
        const Vec larger = -at_most(-sums[r][v], -value);
        sums[r][v] = larger + zero_where(value <= value, value);  // NOLINT(misc-redundant-expression)
      }
    });
  }
  float* const y = args.y + channel;
  for_each_sum<Rows, Vectors>(last, [&](auto r, auto v, auto lanes) RONDEL_LAMBDA {
    lanes.store(sums[r][v], y + pixels[r].y + v * kLanes);
  });
}

template <Pool Kind, int Rows, int Vectors>
RONDEL_INLINE void pool_pixels(const ConvArgs& args, const Pixel* pixels) {
  int64_t channel = 0;
  for (; channel + Vectors * kLanes <= args.channels; channel += Vectors * kLanes)
    pool_tile<Kind, Rows, Vectors>(args, pixels, channel, AllLanes{});
  for_each_vector(args.channels - channel, [&](int64_t i, auto lanes) RONDEL_LAMBDA {
    pool_tile<Kind, Rows, 1>(args, pixels, channel + i, lanes);
  });
}

template <Pool Kind>
void pool(const ConvArgs& shared) {
  const ConvArgs args = shared;  // a copy, so that the fields need not be reloaded after every store
  const Pixel* pixel = args.pixels.data();
  const Pixel* const end = pixel + args.pixels.size();
  for (; end - pixel >= 4; pixel += 4) pool_pixels<Kind, 4, 3>(args, pixel);
  for (; pixel < end; ++pixel) pool_pixels<Kind, 1, 4>(args, pixel);
}

}  // namespace

void convolve(const ConvArgs& args) {
  int64_t channel = 0;
  const auto strips = [&]<int Rows, int Vectors>() RONDEL_LAMBDA {
    for (; channel + Vectors * kLanes <= args.channels; channel += Vectors * kLanes)
      convolve_strip<Rows, Vectors>(args, channel, AllLanes{});
  };
  // With few pixels, a tile spans more channels, to have enough independent sums.
  if (args.pixels.size() == 1) strips.operator()<1, 8>();
  if (args.pixels.size() <= 3) strips.operator()<3, 4>();
  strips.operator()<6, 2>();
  strips.operator()<8, 1>();
  if (channel < args.channels) convolve_strip<8, 1>(args, channel, FirstLanes{args.channels - channel});
}

void convolve_channels(const ConvArgs& args) { pool<Pool::weighted>(args); }
void sum_channels(const ConvArgs& args) { pool<Pool::sum>(args); }
void max_channels(const ConvArgs& args) { pool<Pool::max>(args); }

}  // namespace rondel::cpu::RONDEL_ISA
