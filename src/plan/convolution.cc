#include "plan/convolution.h"

#include <algorithm>

#include "base/fail.h"
#include "plan/convolution_step.h"
#include "plan/im2col.h"
#include "plan/map.h"
#include "plan/matmul_step.h"
#include "plan/operations.h"

namespace rondel::plan {
namespace {

// The channel groups of a grouped convolution.
struct ConvGroups {
  int64_t count = 1;
  // The strides from one group to the next.
  BoundSize x_step = 0;
  int64_t weight_step = 0;
};

// A convolution or a pool that sums each window as it is.
class ConvStep : public ConvolutionStep {
 public:
  using Kernel = void (*GraphKernels::*)(const ConvArgs&);

  // A tap reads `inputs` channels. The weights of a group have `depth` rows.
  ConvStep(const Value& y, const Values& read, const Sliding& sliding, Kernel kernel, Size inputs = 1,
           ConvGroups groups = {}, int64_t depth = 0)
      : ConvolutionStep(y, Im2col::scratch_for(read[0], sliding), read, sliding, 1),
        im2col_(read[0], sliding, y.shape[1], inputs, kernel == &GraphKernels::convolve),
        kernel_(kernels_.*kernel),
        groups_(groups),
        channels_(y.shape[1] / groups.count),
        depth_(depth) {
    // Each output of a convolution meets every tap, and each input of a transposed one does.
    const Value& x = read[0];
    Size work = (sliding.transposed ? x.shape[0] * x.numel_of(2, x.rank()) * y.shape[1] : y.numel()) * inputs;
    for (size_t a = 0; a < sliding.axes.size(); ++a)
      work *= min(sliding.axes[a].kernel, (sliding.transposed ? y : x).shape[2 + a]);
    estimate.cost.flops = work * 2;
    constexpr int64_t work_per_output = 8;
    constexpr int64_t fewest_pixels = 12;
    share_out(work + y.numel() * work_per_output, y.shape[0] * y.numel_of(2, y.rank()) / fewest_pixels);
  }

 private:
  // A function that computes one of Im2col's groups.
  auto visitor(const Frame& frame) const {
    const float* const x = at(frame, 2);
    const float* const weights = addresses.size() > 3 ? at(frame, 3) : nullptr;
    const float* const bias = addresses.size() > 4 ? at(frame, 4) : nullptr;
    return [=, this, y = at(frame, 0), channels = frame[channels_], x_step = frame[groups_.x_step]](
               std::span<const Pixel> pixels, std::span<const Tap> taps) {
      for (int64_t g = 0; g < groups_.count; ++g) {
        kernel_({x + g * x_step, y + g * channels, pixels, taps, channels, weights + g * groups_.weight_step,
                 depth_, bias == nullptr ? nullptr : bias + g * channels});
      }
    };
  }

  void run_share(const Frame& frame) const override {
    const auto on_group = visitor(frame);
    const auto on_band = [&](Interval elements) {
      if (epilogue != nullptr) epilogue->run_on(frame, elements);
    };
    im2col_.walk(frame, at<Tap>(frame, 1), std::ref(on_group), std::ref(on_band));
  }

  void compute_rows(const Frame& frame, int64_t image, Interval rows) const override {
    const auto on_group = visitor(frame);
    im2col_.walk_rows(frame, at<Tap>(frame, 1), image, rows, std::ref(on_group));
  }

  Im2col im2col_;
  void (*kernel_)(const ConvArgs&);
  ConvGroups groups_;
  BoundSize channels_;  // of a group
  int64_t depth_;
};

class MaxPositions : public Step {
 public:
  MaxPositions(const Value& y, const Value& x, const Sliding& sliding)
      : Step({y, Im2col::scratch_for(x, sliding)}, {x}),
        im2col_(x, sliding, x.shape[1], 1, false),
        channels_(x.shape[1]),
        plane_(x.strides[1]) {}

  void run(const Frame& frame) const override {
    const float* const x = at(frame, 2);
    const auto on_group = [&](std::span<const Pixel> pixels, std::span<const Tap> taps) {
      for (const Pixel& pixel : pixels) {
        for (int64_t channel = 0; channel < frame[channels_]; ++channel) {
          const int64_t start = pixel.x + channel * frame[plane_];
          const auto best =
              std::ranges::max_element(taps, {}, [&](const Tap& tap) { return x[start + tap.x]; });
          at<int64_t>(frame, 0)[pixel.y + channel] = start + (taps.empty() ? 0 : best->x);
        }
      }
    };
    im2col_.walk(frame, at<Tap>(frame, 1), std::ref(on_group), [](Interval) {});
  }

 private:
  Im2col im2col_;
  BoundSize channels_;
  BoundSize plane_;
};

Value as_floats(const Value& x) {
  if (x && item_size(x.dtype) > 2 && x.dtype != DType::float32)
    fail("the input is ", to_string(x.dtype), ", expected float32");
  return x ? cast_to(x, DType::float32) : x;
}

Value channels_last(const Value& x) {
  if (x.shape[1] == 1 || x.strides[1] == 1) return x;
  return moved_axis(dense(moved_axis(x, 1, x.rank() - 1)), x.rank() - 1, 1);
}

Value allocate_output(const Value& x, DType dtype, Size channels, const Sliding& sliding) {
  Sizes shape{x.shape[0]};
  for (const ConvAxis& axis : sliding.axes) shape.push_back(axis.output);
  shape.push_back(channels);
  return moved_axis(x.builder().allocate(dtype, shape), x.rank() - 1, 1);
}

Value packed_filters(const Value& weights, int64_t depth) {
  Builder& builder = weights.builder();
  const Shape shape{weights.shape[0].fixed(), depth, weights.shape[1].fixed()};
  const Shape packed_shape{shape[0], builder.backend().graph->packed_size(depth, shape[2], Precision::ieee)};
  const Value inputs_last = moved_axis(weights, 2, weights.rank() - 1);
  if (!weights.is_constant())
    return packed_in_each_run(permuted(reshaped(inputs_last, {shape[0], shape[2], depth}), {0, 2, 1}));
  return builder.packed("filters", {weights}, product_of(packed_shape), [&](float* packed) {
    const Tensor values = builder.known(inputs_last);
    pack_matrices(*builder.backend().graph, shape, values.data(), true, packed);
  });
}

// `size` positions along the axis, of x moved forwards by `shift`, with zeros where it does not reach.
Value shifted(const Value& x, int64_t axis, Size shift, Size size) {
  if (shift == 0 && size <= x.shape[axis]) return sliced(x, axis, 0, size);
  const auto zeros = [&](Size count) { return expanded(like(x, 0), sliced(x, axis, 0, count).shape); };
  const Size before = min(max(shift, 0), size);
  const Size first = min(max(-shift, 0), x.shape[axis]);
  const Size kept = min(x.shape[axis] - first, size - before);
  return concatenated({zeros(before), sliced(x, axis, first, kept), zeros(size - before - kept)}, axis);
}

// x with its last axis innermost.
Value along_rows(const Value& x) { return x.shape.back() == 1 || x.strides.back() == 1 ? x : dense(x); }

// The two outputs of a Winograd tile round differently, so a block of a stream starts its tiles where the
// whole clip does, and drops the outputs in front of its own.
Value convolved_in_phase(const Value& x, const Value& weights, const Value& bias, const Sliding& sliding) {
  Sliding tiled = sliding;
  for (ConvAxis& axis : tiled.axes) {
    axis.output += axis.phase;
    axis.pad += axis.phase;
  }
  Value y = allocate_output(x, DType::float32, weights.shape[1], tiled);
  convolve_by_winograd(y, x, weights, bias, tiled);
  for (int64_t a = 0; a < 2; ++a) y = sliced(y, 2 + a, sliding.axes[a].phase, sliding.axes[a].output);
  return y;
}

Value convolved_floats(Value x, const Value& weights, const Value& bias, const Sliding& sliding);

// A transposed convolution with too few outputs to fill a vector, as in overlap-add. The positions within one
// stride along the last axis become more channels, which lie in memory as those positions would.
Value convolved_by_phases(const Value& x, const Value& weights, const Value& bias, Sliding sliding) {
  const ConvAxis axis = sliding.axes.back();
  const Size channels = weights.shape[1];
  Sizes shape = weights.shape;
  shape.back() /= axis.stride;
  Sizes by_phase = shape;
  by_phase.push_back(axis.stride);
  shape[1] *= axis.stride;
  sliding.axes.back() = {(axis.pad + axis.output - 1) / axis.stride + 1, shape.back(), 1, 1, 0};
  const Value wide =
      convolved_floats(x, reshaped(moved_axis(reshaped(weights, by_phase), weights.rank(), 1), shape),
                       bias ? reshaped(expanded(bias, {axis.stride, channels}), {shape[1]}) : bias, sliding);
  const Value channels_inside = moved_axis(wide, 1, x.rank() - 1);
  Sizes positions = channels_inside.shape;
  positions.end()[-2] *= axis.stride;
  positions.back() = channels;
  return moved_axis(sliced(reshaped(channels_inside, positions), x.rank() - 2, axis.pad, axis.output),
                    x.rank() - 1, 1);
}

Value convolved_floats(Value x, const Value& weights, const Value& bias, const Sliding& sliding) {
  Builder& builder = x.builder();
  const Shape filters = fixed(weights.shape);
  const int64_t groups = filters[0];
  const int64_t inputs = filters[2];
  const int64_t channels = groups * filters[1];
  const int64_t last = x.rank() - 1;
  Value y = allocate_output(x, DType::float32, channels, sliding);
  if (y.numel() == 0) return y;
  if (x.numel() == 0) return expanded(bias ? along(bias, 1, x.rank()) : like(x, 0), y.shape);

  if (sliding.axes.size() == 1 && !sliding.transposed && groups == 1 && sliding.axes[0].stride == 1 &&
      weights.is_constant() && is_narrow(inputs, channels)) {
    const ConvAxis& axis = sliding.axes[0];
    const auto padded = [&] {
      return shifted(x, 2, axis.pad, axis.output + (axis.kernel - 1) * axis.dilation);
    };
    // With one input channel and a kernel of 1 this is an elementwise multiply. As a Map, it can be fused
    // into a narrow convolution that its result is added to.
    if (inputs == 1 && axis.kernel == 1 && !bias) {
      Value scaled = builder.allocate(DType::float32, y.shape);
      builder.emit<Map>(
          scaled, Values{expanded(padded(), y.shape), expanded(reshaped(weights, {channels, 1}), y.shape)},
          Instruction{Function::multiply});
      return scaled;
    }
    if (x.shape[2] > 1 && x.strides[2] == 1)
      return convolved_narrow(along_rows(padded()), selected(weights, 0, 0), bias, axis.output,
                              axis.dilation);
  }
  const auto is_pointwise = [](const ConvAxis& axis) { return axis.kernel == 1 && axis.stride == 1; };
  if (groups == 1 && std::ranges::all_of(sliding.axes, is_pointwise)) {
    for (int64_t a = 2; a <= last; ++a) {
      const ConvAxis& axis = sliding.axes[a - 2];
      x = shifted(x, a, sliding.transposed ? -axis.pad : axis.pad, axis.output);
    }
    Sizes shape(x.rank() + 1, 1);
    shape[last] = channels;
    shape[last + 1] = inputs;
    return moved_axis(
        contraction(unsqueezed(moved_axis(x, 1, last), last), reshaped(weights, shape), 1, bias), last, 1);
  }

  constexpr int64_t few_channels = 8;
  if (sliding.transposed && groups == 1 && channels < few_channels && !sliding.axes.empty()) {
    const ConvAxis& axis = sliding.axes.back();
    if (axis.stride > 1 && axis.dilation == 1 && filters.back() % axis.stride == 0 && axis.pad >= 0)
      return convolved_by_phases(x, weights, bias, sliding);
  }

  const bool is_depthwise = groups > 1 && channels == groups && inputs == 1;
  if (inputs > 1 || is_depthwise) x = channels_last(x);
  if (suits_winograd(weights, sliding)) return convolved_in_phase(x, weights, bias, sliding);
  const int64_t depth = product_of(filters) / channels;
  Values read{
      x, is_depthwise ? dense(moved_axis(weights, 0, weights.rank() - 1)) : packed_filters(weights, depth)};
  if (bias) read.push_back(dense(bias));

  if (is_depthwise) {
    builder.emit<ConvStep>(y, read, sliding, &GraphKernels::convolve_channels);
  } else {
    const ConvGroups steps{groups, groups > 1 ? x.strides[1] * inputs : 0,
                           builder.backend().graph->packed_size(depth, filters[1], Precision::ieee)};
    builder.emit<ConvStep>(y, read, sliding, &GraphKernels::convolve, inputs, steps, depth);
  }
  return y;
}

}  // namespace

Value convolved(const Value& x, const Value& weights, const Value& bias, const Sliding& sliding) {
  return cast_to(convolved_floats(as_floats(x), as_floats(weights), as_floats(bias), sliding), x.dtype);
}

Value pooled(Function function, const Value& x, const Sliding& sliding) {
  const Value y = allocate_output(x, DType::float32, x.shape[1], sliding);
  const Value source = channels_last(as_floats(x));
  x.builder().emit<ConvStep>(
      y, Values{source}, sliding,
      function == Function::add ? &GraphKernels::sum_channels : &GraphKernels::max_channels);
  return cast_to(y, x.dtype);
}

Value pooled_positions(const Value& x, const Sliding& sliding) {
  Value y = allocate_output(x, DType::int64, x.shape[1], sliding);
  const Value source = *view_as(dense(as_floats(x)), x.shape);
  x.builder().emit<MaxPositions>(y, source, sliding);
  return y;
}

}  // namespace rondel::plan
