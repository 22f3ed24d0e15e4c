#include "plan/window_table.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/fail.h"

namespace rondel::plan {
namespace {

// Along one axis, a window overlaps the input in `count` evenly spaced taps from `first`.
struct Overlap {
  int64_t first;
  int64_t count;

  friend auto operator<=>(const Overlap&, const Overlap&) = default;
};

struct AxisTable {
  int64_t kernel_step = 1;  // from one overlapping tap to the next
  int64_t input_step;
  std::vector<Overlap> overlaps;
  // For each output: which overlap it has, and the input that its first tap meets.
  std::vector<int64_t> kinds;
  std::vector<int64_t> starts;

  AxisTable(const WindowAxis& axis, int64_t input, bool transposed) : input_step(axis.dilation) {
    if (transposed) {
      kernel_step = axis.stride / std::gcd(axis.stride, axis.dilation);
      input_step = -axis.dilation / std::gcd(axis.stride, axis.dilation);
    }
    const auto taps_before = [&](int64_t distance) {
      return std::min(ceil_div(std::max<int64_t>(distance, 0), axis.dilation), axis.kernel);
    };
    std::map<Overlap, int64_t> known;
    for (int64_t output = 0; output < axis.output; ++output) {
      // Tap k meets input origin + k * dilation or, transposed, (origin - k * dilation) / stride.
      const int64_t origin = transposed ? output + axis.pad : output * axis.stride - axis.pad;
      int64_t first = taps_before(transposed ? origin - (input - 1) * axis.stride : -origin);
      const int64_t end = taps_before(transposed ? origin + 1 : input - origin);
      while (transposed && first < end && (origin - first * axis.dilation) % axis.stride != 0) ++first;
      const Overlap overlap =
          first < end ? Overlap{first, ceil_div(end - first, kernel_step)} : Overlap{0, 0};
      const auto [kind, is_new] = known.emplace(overlap, overlaps.size());
      if (is_new) overlaps.push_back(overlap);
      kinds.push_back(kind->second);
      starts.push_back(first >= end ? 0
                       : transposed ? (origin - first * axis.dilation) / axis.stride
                                    : origin + first * axis.dilation);
    }
  }
};

// Enough pixels to repay reading the weights, and otherwise few enough to stay in L1.
int64_t pixels_per_band(int64_t pixels, int64_t channels, int64_t weights, int threads) {
  const int64_t wanted = std::max<int64_t>((6 << 10) / channels, weights > (8 << 10) ? 96 : 24);
  return round_up(ceil_div(pixels, round_up(ceil_div(pixels, wanted), threads)), 12);
}

}  // namespace

WindowTable::WindowTable(const Value& x, const Sliding& sliding, int64_t channels, int64_t depth,
                         bool joins_taps) {
  Builder& builder = x.builder();
  int64_t pixels = x.shape[0];
  int64_t kernel = 1;
  for (const WindowAxis& axis : sliding.axes) {
    pixels *= axis.output;
    kernel = checked_multiply(kernel, axis.kernel);
  }
  builder.mixed_sizes.insert(builder.mixed_sizes.end(), x.shape.begin() + 1, x.shape.end());
  size_ = pixels * channels;
  if (size_ == 0) return;
  builder.charge(pixels, 2 * sizeof(Pixel));
  std::vector<AxisTable> tables;
  for (const WindowAxis& axis : sliding.axes)
    tables.emplace_back(axis, x.shape[2 + tables.size()], sliding.transposed);

  // A kind of window has a digit for each axis.
  const auto list_taps = [&](int64_t kind) {
    std::vector<Tap> taps{{0, 0, depth}};
    for (int64_t a = std::ssize(tables) - 1, weight_step = depth; a >= 0;
         weight_step *= sliding.axes[a--].kernel) {
      const AxisTable& table = tables[a];
      const Overlap overlap = table.overlaps[kind % std::ssize(table.overlaps)];
      kind /= std::ssize(table.overlaps);
      builder.charge(checked_multiply(overlap.count, std::ssize(taps)), sizeof(Tap));
      const std::vector<Tap> inner = std::exchange(taps, {});
      for (int64_t j = 0; j < overlap.count; ++j) {
        for (const Tap& tap : inner) {
          const Tap next{tap.x + j * table.input_step * x.strides[2 + a],
                         tap.weight + (overlap.first + j * table.kernel_step) * weight_step, tap.length};
          const bool joins = joins_taps && !taps.empty() && next.x == taps.back().x + taps.back().length &&
                             next.weight == taps.back().weight + taps.back().length;
          joins ? void(taps.back().length += next.length) : taps.push_back(next);
        }
      }
    }
    taps_.insert(taps_.end(), taps.begin(), taps.end());
    return Range{std::ssize(taps_) - std::ssize(taps), std::ssize(taps_)};
  };

  const int64_t band = pixels_per_band(
      pixels, channels, checked_multiply(checked_multiply(kernel, depth), channels), builder.threads());
  band_size_ = band * channels;
  pixels_.reserve(pixels);
  std::map<int64_t, Range> taps_of;
  std::vector<std::pair<int64_t, Pixel>> found;
  Shape position(tables.size());
  int64_t image = 0;
  for (int64_t first = 0; first < pixels; first += band) {
    found.clear();
    for (int64_t pixel = first; pixel < std::min(first + band, pixels); ++pixel) {
      int64_t kind = 0;
      int64_t start = image * x.strides[0];
      for (size_t a = 0; a < tables.size(); ++a) {
        kind = kind * std::ssize(tables[a].overlaps) + tables[a].kinds[position[a]];
        start += tables[a].starts[position[a]] * x.strides[2 + a];
      }
      found.push_back({kind, {start, pixel * channels}});
      int64_t a = std::ssize(tables) - 1;
      for (; a >= 0 && ++position[a] == sliding.axes[a].output; --a) position[a] = 0;
      if (a < 0) ++image;
    }
    std::ranges::stable_sort(found, {}, &std::pair<int64_t, Pixel>::first);
    for (size_t i = 0; i < found.size(); ++i) {
      const int64_t kind = found[i].first;
      if (i == 0 || kind != found[i - 1].first) {
        if (!taps_of.contains(kind)) taps_of[kind] = list_taps(kind);
        groups_.push_back({{std::ssize(pixels_), std::ssize(pixels_)}, taps_of[kind]});
      }
      pixels_.push_back(found[i].second);
      ++groups_.back().pixels.end;
    }
    band_starts_.push_back(groups_.size());
  }
  for (const Group& group : groups_) {
    for (int64_t i = group.taps.begin; i < group.taps.end; ++i)
      work_ += static_cast<double>(group.pixels.size() * taps_[i].length);
  }
}

}  // namespace rondel::plan
