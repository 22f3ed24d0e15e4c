#include "plan/im2col.h"

#include <algorithm>
#include <numeric>

#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

Size most_taps(const Value& x, const Sliding& sliding) {
  Size taps = 1;
  for (size_t a = 0; a < sliding.axes.size(); ++a) taps *= min(sliding.axes[a].kernel, x.shape[2 + a]);
  return taps;
}

// Strides and dilations are nearly always 1, and a division is slow beside a small convolution.
int64_t quotient(int64_t a, int64_t b) { return b == 1 ? a : a / b; }

}  // namespace

// One worker's walk over some bands. A band is a box: one index along each axis before the one that is cut,
// an interval of that axis, and all of each axis after it.
class Im2col::Walk {
 public:
  Walk(const Im2col& plan, const Frame& frame, Tap* taps, const GroupVisitor& visit)
      : rank_(std::ssize(plan.axes_)),
        depth_(frame[plan.depth_]),
        is_transposed_(plan.is_transposed_),
        joins_taps_(plan.joins_taps_),
        taps_(taps),
        visit_(visit) {
    for (int64_t a = 0; a < rank_; ++a) {
      const Axis<BoundSize>& axis = plan.axes_[a];
      axes[a] = {frame[axis.input],
                 frame[axis.output],
                 frame[axis.kernel],
                 frame[axis.pad],
                 frame[axis.x_stride],
                 frame[axis.y_stride],
                 frame[axis.weight_stride],
                 axis.stride,
                 axis.dilation,
                 axis.tap_step,
                 axis.input_step};
      box[a] = {0, axes[a].output};
    }
  }

  // Visits the groups of `box`, given a run along each axis before `a`.
  void visit_groups(int64_t a) {
    if (a == rank_) {
      tap_count_ = 0;
      list_taps(0, 0, 0);
      list_pixels(0, 0, 0);
      return flush();
    }
    // In a transposed convolution, outputs that are a stride apart meet the same taps.
    const int64_t spacing = is_transposed_ ? axes[a].stride : 1;
    for (int64_t phase = box[a].begin; phase < std::min(box[a].begin + spacing, box[a].end); ++phase) {
      for (int64_t output = phase; output < box[a].end; output += runs_[a].count * spacing) {
        runs_[a] = run_at(axes[a], output, quotient(box[a].end - output - 1, spacing) + 1);
        visit_groups(a + 1);
      }
    }
  }

  Axis<int64_t> axes[kMaxRank];
  struct {
    int64_t begin;
    int64_t end;
  } box[kMaxRank];

 private:
  // Along one axis, `count` outputs from `output` on, whose windows meet the input with the same taps.
  struct Run {
    int64_t output;
    int64_t count;
    int64_t first_tap;
    int64_t taps;
    int64_t input;  // the position that the first output's first tap reads
  };

  static constexpr size_t kMostPixels = 384;  // in one visit; a multiple of every tile's height

  // The longest run from this output, of at most `most` outputs.
  Run run_at(const Axis<int64_t>& axis, int64_t output, int64_t most) const {
    const int64_t dilation = axis.dilation;
    const auto taps_before = [&](int64_t distance) {
      return std::min(quotient(std::max<int64_t>(distance, 0) + dilation - 1, dilation), axis.kernel);
    };
    // Tap k meets input origin + k * dilation or, transposed, (origin - k * dilation) / stride. The taps from
    // `first` to `end` fall inside the input, and stay the same while the origin moves on by `room`.
    const int64_t origin = is_transposed_ ? output + axis.pad : output * axis.stride - axis.pad;
    const int64_t past_last = origin - (axis.input - 1) * axis.stride;
    int64_t first = taps_before(is_transposed_ ? past_last : -origin);
    const int64_t end = taps_before(is_transposed_ ? origin + 1 : axis.input - origin);
    int64_t room = INT64_MAX - 1;
    if (is_transposed_) {
      if (first < axis.kernel) room = first * dilation - past_last;
      if (end < axis.kernel) room = std::min(room, end * dilation - origin - 1);
      while (first < end && (origin - first * dilation) % axis.stride != 0) ++first;
    } else {
      if (first > 0) room = -origin - (first - 1) * dilation - 1;
      if (end > 0) room = std::min(room, axis.input - 1 - origin - (end - 1) * dilation);
    }
    const int64_t count = std::min(most, quotient(room, axis.stride) + 1);
    if (first >= end) return {output, count, 0, 0, 0};
    return {output, count, first, quotient(end - first - 1, axis.tap_step) + 1,
            is_transposed_ ? quotient(origin - first * dilation, axis.stride) : origin + first * dilation};
  }

  void add_tap(int64_t x, int64_t weight, int64_t length) {
    if (joins_taps_ && tap_count_ > 0) {
      Tap& last = taps_[tap_count_ - 1];
      if (x == last.x + last.length && weight == last.weight + last.length)
        return void(last.length += length);
    }
    taps_[tap_count_++] = {x, weight, length};
  }

  void list_taps(int64_t a, int64_t x, int64_t weight) {
    const Axis<int64_t>& axis = axes[a];
    const int64_t taps = runs_[a].taps;
    const int64_t x_step = axis.input_step * axis.x_stride;
    const int64_t weight_step = axis.tap_step * axis.weight_stride;
    weight += runs_[a].first_tap * axis.weight_stride;
    if (a + 1 < rank_) {
      for (int64_t k = 0; k < taps; ++k) list_taps(a + 1, x + k * x_step, weight + k * weight_step);
    } else if (joins_taps_ && taps > 0 && x_step == depth_ && weight_step == depth_) {
      add_tap(x, weight, taps * depth_);
    } else {
      for (int64_t k = 0; k < taps; ++k) add_tap(x + k * x_step, weight + k * weight_step, depth_);
    }
  }

  void list_pixels(int64_t a, int64_t x, int64_t y) {
    const Axis<int64_t>& axis = axes[a];
    const Run run = runs_[a];
    const int64_t x_step = run.taps == 0 ? 0 : axis.x_stride * (is_transposed_ ? 1 : axis.stride);
    const int64_t y_step = axis.y_stride * (is_transposed_ ? axis.stride : 1);
    x += run.input * axis.x_stride;
    y += run.output * axis.y_stride;
    if (a + 1 < rank_) {
      for (int64_t i = 0; i < run.count; ++i) list_pixels(a + 1, x + i * x_step, y + i * y_step);
      return;
    }
    for (size_t left = run.count; left > 0;) {
      const size_t count = std::min(left, kMostPixels - pixel_count_);
      for (Pixel& pixel : std::span(pixels_).subspan(pixel_count_, count))
        pixel = {std::exchange(x, x + x_step), std::exchange(y, y + y_step)};
      left -= count;
      if ((pixel_count_ += count) == kMostPixels) flush();
    }
  }

  void flush() {
    if (pixel_count_ > 0) visit_({pixels_, std::exchange(pixel_count_, 0)}, {taps_, tap_count_});
  }

  int64_t rank_;
  int64_t depth_;
  bool is_transposed_;
  bool joins_taps_;
  Tap* taps_;
  size_t tap_count_ = 0;
  size_t pixel_count_ = 0;
  const GroupVisitor& visit_;
  Run runs_[kMaxRank];
  Pixel pixels_[kMostPixels];
};

Im2col::Im2col(const Value& x, const Sliding& sliding, Size channels, Size depth, bool joins_taps)
    : channels_(channels),
      depth_(depth),
      most_taps_(most_taps(x, sliding)),
      has_batch_axis_(x.shape[0] != 1),
      is_transposed_(sliding.transposed),
      joins_taps_(joins_taps) {
  Size pixels = 1;
  Size rows = depth;
  for (int64_t a = std::ssize(sliding.axes) - 1; a >= -1; --a) {
    const ConvAxis axis = a >= 0 ? sliding.axes[a] : ConvAxis{x.shape[0], 1, 1, 1, 0};
    const int64_t along = a >= 0 ? 2 + a : 0;
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    if (a < 0 && !has_batch_axis_) break;
    axes_.insert(axes_.begin(), {x.shape[along], axis.output, axis.kernel, axis.pad,
                                 x.shape[along] > 1 ? x.strides[along] : 0, pixels * channels, rows,
                                 axis.stride, axis.dilation, is_transposed_ ? axis.stride / common : 1,
                                 is_transposed_ ? -axis.dilation / common : axis.dilation});
    pixels *= axis.output;
    rows *= axis.kernel;
  }
  pixels_ = pixels;
  weights_ = rows * channels;
  // Enough pixels to repay reading the weights, and otherwise few enough to stay in L1.
  band_pixels_ = max((6 << 10) / max(channels, 1), (rows * channels).example() > (8 << 10) ? 96 : 24);
}

Value Im2col::scratch_for(const Value& x, const Sliding& sliding) {
  Builder& builder = x.builder();
  Value scratch =
      builder.allocate(DType::uint8, {most_taps(x, sliding) * builder.threads() * int64_t{sizeof(Tap)}});
  scratch.buffer->is_scratch = true;
  return scratch;
}

void Im2col::walk_rows(const Frame& frame, Tap* scratch, int64_t image, Interval rows,
                       const GroupVisitor& on_group) const {
  Walk walk(*this, frame, scratch + frame.workers.rank * frame[most_taps_], on_group);
  walk.box[0] = {image, image + 1};
  walk.box[has_batch_axis_ ? 1 : 0] = {rows.begin, rows.end};
  walk.visit_groups(0);
}

void Im2col::walk(const Frame& frame, Tap* scratch, const GroupVisitor& on_group,
                  const std::function<void(Interval)>& on_band) const {
  const WorkerContext& workers = frame.workers;
  const int64_t pixels = frame[pixels_];
  const int64_t channels = frame[channels_];
  Walk walk(*this, frame, scratch + workers.rank * frame[most_taps_], on_group);
  int64_t wanted = frame[band_pixels_];
  if (workers.size == 1 && pixels <= wanted) {
    walk.visit_groups(0);
    return on_band({0, pixels * channels});
  }

  wanted = std::min(wanted, ceil_div(pixels, workers.size));
  int64_t cut = std::ssize(axes_) - 1;
  int64_t inner = 1;  // the pixels for each index along the axis that is cut
  for (; cut > 0 && inner * walk.axes[cut].output <= wanted + wanted / 2; --cut)
    inner *= walk.axes[cut].output;
  const int64_t length = walk.axes[cut].output;
  const int64_t outer = pixels / (inner * length);
  int64_t pieces = std::max<int64_t>((inner * length + wanted / 2) / wanted, 1);
  if (outer % workers.size != 0) pieces = round_up(pieces, workers.size);
  pieces = std::min(pieces, length);

  constexpr int64_t tile_pixels = 12;
  const Interval bands = workers.share(outer * pieces);
  PollTimer poll;
  for (int64_t band = bands.begin; band < bands.end; ++band) {
    const Interval piece = Interval{0, length}.piece(band % pieces, pieces, inner == 1 ? tile_pixels : 1);
    walk.box[cut] = {piece.begin, piece.end};
    for (int64_t a = cut - 1, rest = band / pieces; a >= 0; rest /= walk.axes[a--].output)
      walk.box[a] = {rest % walk.axes[a].output, rest % walk.axes[a].output + 1};
    walk.visit_groups(0);
    const int64_t first = band / pieces * length;
    on_band({(first + piece.begin) * inner * channels, (first + piece.end) * inner * channels});
    if (poll.is_due(piece.size() * inner * frame[weights_]) && poll_cancellation()) return;
  }
}

}  // namespace rondel::plan
