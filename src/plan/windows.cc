#include <algorithm>

#include "base/fail.h"
#include "plan/map.h"
#include "plan/operations.h"
#include "plan/window_table.h"

namespace rondel::plan {
namespace {

struct WindowGroups {
  int64_t count = 1;
  // From one to the next.
  int64_t x_step = 0;
  int64_t weight_step = 0;
};

// Reads x, and then the weights and the bias if there are any.
class WindowStep : public Step {
 public:
  using Kernel = void (*GraphKernels::*)(const Windows&);

  WindowStep(const Value& y, const Values& read, WindowTable table, Kernel kernel, WindowGroups groups = {},
             int64_t depth = 0)
      : Step({y}, read),
        table_(std::move(table)),
        kernel_(kernels_.*kernel),
        groups_(groups),
        channels_(y.shape[1] / groups.count),
        depth_(depth) {
    cost.flops = 2 * table_.work() * static_cast<double>(y.shape[1]);
    constexpr double work_per_output = 8;
    share_out(
        table_.work() * static_cast<double>(y.shape[1]) + work_per_output * static_cast<double>(y.numel()),
        table_.bands());
  }

  bool takes_epilogue() const override { return true; }

  void run(const Frame& frame) const override {
    const Range bands = frame.crew.share(table_.bands());
    for (int64_t band = bands.begin; band < bands.end; ++band) {
      for (int64_t g = 0; g < groups_.count; ++g) {
        const float* const weights = addresses.size() > 2 ? at(frame, 2) + g * groups_.weight_step : nullptr;
        const float* const bias = addresses.size() > 3 ? at(frame, 3) + g * channels_ : nullptr;
        table_.for_each_group(band, [&](auto pixels, auto taps) {
          kernel_({at(frame, 1) + g * groups_.x_step, at(frame, 0) + g * channels_, pixels, taps, channels_,
                   weights, depth_, bias});
        });
      }
      if (epilogue != nullptr) epilogue->run_on(frame, table_.elements(band));
    }
  }

 private:
  WindowTable table_;
  void (*kernel_)(const Windows&);
  WindowGroups groups_;
  int64_t channels_;  // of a group
  int64_t depth_;
};

// Packs the transposes of matrices [groups, depth, columns] that change between runs.
class PackStep : public Step {
 public:
  PackStep(const Value& packed, const Value& matrices, Shape shape)
      : Step({packed}, {matrices}), shape_(std::move(shape)) {}

  void run(const Frame& frame) const override {
    pack_matrices(kernels_, shape_, at(frame, 1), true, at(frame, 0));
  }

 private:
  Shape shape_;
};

class MaxPositions : public Step {
 public:
  MaxPositions(const Value& y, const Value& x, WindowTable table)
      : Step({y}, {x}), table_(std::move(table)), channels_(x.shape[1]), plane_(x.strides[1]) {}

  void run(const Frame& frame) const override {
    const float* const x = at(frame, 1);
    for (int64_t band = 0; band < table_.bands(); ++band) {
      table_.for_each_group(band, [&](auto pixels, auto taps) {
        for (const Pixel& pixel : pixels) {
          for (int64_t channel = 0; channel < channels_; ++channel) {
            const int64_t start = pixel.x + channel * plane_;
            const auto best =
                std::ranges::max_element(taps, {}, [&](const Tap& tap) { return x[start + tap.x]; });
            at<int64_t>(frame, 0)[pixel.y + channel] = start + (taps.empty() ? 0 : best->x);
          }
        }
      });
    }
  }

 private:
  WindowTable table_;
  int64_t channels_;
  int64_t plane_;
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

Value allocate_output(const Value& x, DType dtype, int64_t channels, const Sliding& sliding) {
  Shape shape{x.shape[0]};
  for (const WindowAxis& axis : sliding.axes) shape.push_back(axis.output);
  shape.push_back(channels);
  return moved_axis(x.builder().allocate(dtype, shape), x.rank() - 1, 1);
}

Value packed_filters(const Value& weights, int64_t depth) {
  Builder& builder = weights.builder();
  const Shape shape{weights.shape[0], depth, weights.shape[1]};
  const Shape packed_shape{shape[0], builder.backend().graph->packed_size(depth, shape[2], Precision::ieee)};
  const Value inputs_last = moved_axis(weights, 2, weights.rank() - 1);
  if (!weights.is_constant()) {
    Value packed = builder.allocate(DType::float32, packed_shape);
    builder.emit<PackStep>(packed, dense(inputs_last), shape);
    return packed;
  }
  return builder.packed("filters", {weights}, product_of(packed_shape), [&](float* packed) {
    const Tensor values = builder.known(inputs_last);
    pack_matrices(*builder.backend().graph, shape, values.data(), true, packed);
  });
}

Value convolved_floats(Value x, const Value& weights, const Value& bias, const Sliding& sliding) {
  Builder& builder = x.builder();
  const int64_t groups = weights.shape[0];
  const int64_t inputs = weights.shape[2];
  const int64_t channels = groups * weights.shape[1];
  const int64_t last = x.rank() - 1;
  Value y = allocate_output(x, DType::float32, channels, sliding);
  if (y.numel() == 0) return y;
  if (x.numel() == 0) return expanded(bias ? along(bias, 1, x.rank()) : like(x, 0), y.shape);

  const auto is_pointwise = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0;
  };
  if (groups == 1 && std::ranges::all_of(sliding.axes, is_pointwise) &&
      std::equal(x.shape.begin() + 2, x.shape.end(), y.shape.begin() + 2)) {
    Shape shape(x.rank() + 1, 1);
    shape[last] = channels;
    shape[last + 1] = inputs;
    return moved_axis(contracted(unsqueezed(moved_axis(x, 1, last), last), reshaped(weights, shape), 1, bias),
                      last, 1);
  }

  const bool is_depthwise = groups > 1 && channels == groups && inputs == 1;
  if (inputs > 1 || is_depthwise) x = channels_last(x);
  const int64_t depth = weights.numel() / channels;
  Values read{
      x, is_depthwise ? dense(moved_axis(weights, 0, weights.rank() - 1)) : packed_filters(weights, depth)};
  if (bias) read.push_back(dense(bias));
  WindowTable table(x, sliding, channels, inputs, !is_depthwise);
  if (is_depthwise) {
    builder.emit<WindowStep>(y, read, std::move(table), &GraphKernels::convolve_channels);
  } else {
    const WindowGroups steps{groups, inputs * x.strides[1],
                             builder.backend().graph->packed_size(depth, weights.shape[1], Precision::ieee)};
    builder.emit<WindowStep>(y, read, std::move(table), &GraphKernels::convolve, steps, depth);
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
  x.builder().emit<WindowStep>(
      y, Values{source}, WindowTable(source, sliding, x.shape[1], 1, false),
      function == Function::add ? &GraphKernels::sum_channels : &GraphKernels::max_channels);
  return cast_to(y, x.dtype);
}

Value pooled_positions(const Value& x, const Sliding& sliding) {
  Value y = allocate_output(x, DType::int64, x.shape[1], sliding);
  const Value source = *view_as(dense(as_floats(x)), x.shape);
  x.builder().emit<MaxPositions>(y, source, WindowTable(source, sliding, x.shape[1], 1, false));
  return y;
}

}  // namespace rondel::plan
