// Conv and ConvTranspose, over any number of spatial axes.
#include "ops/sliding.h"

namespace rondel::ops {
namespace {

template <bool Transposed>
void infer_conv(InferenceContext& context) {
  context.need_one_dtype({0, 1, 2});
  context.set(0, context.dtype(0), convolved_shape(context, 1, 2, Transposed));
}

template <bool Transposed>
Values lower_conv(LoweringContext& context) {
  const Value weights = in_groups(context[1], context.integer("group", 1));
  return {convolved(context[0], Transposed ? moved_axis(weights, 1, 2) : weights, context[2],
                    sliding_of(filter_axes(context, 1, Transposed), Transposed))};
}

// The im2col view of a padded copy of x [batch, channels, spatial axes...]. Its shape is [channels, kernel
// axes..., batch, output axes...].
Value windows_of(Value x, const Sliding& sliding) {
  const auto count = std::ssize(sliding.axes);
  Spec padded = x.spec();
  for (int64_t a = 0; a < count; ++a) {
    const ConvAxis& axis = sliding.axes[a];
    padded.shape[2 + a] = max(axis.pad + x.shape[2 + a], axis.reach());
  }
  const auto inside = [&](Value whole) {
    for (int64_t a = 0; a < count; ++a) whole = sliced(whole, 2 + a, sliding.axes[a].pad, x.shape[2 + a]);
    return whole;
  };
  x = moved_axis(zeros_but(padded, inside, x), 0, 1);
  for (int64_t a = 0; a < count; ++a) {
    const ConvAxis& axis = sliding.axes[a];
    const Size stride = x.strides[2 + 2 * a];
    x = sliced(x, 2 + 2 * a, 0, axis.output, axis.stride);
    x.shape.insert(x.shape.begin() + 1 + a, axis.kernel);
    x.strides.insert(x.strides.begin() + 1 + a, stride * axis.dilation);
  }
  return x;
}

Values conv_gradient(const Backprop& back) {
  const Value& x = back[0];
  const int64_t groups = back.context.integer("group", 1);
  const int64_t count = x.rank() - 2;
  const Sliding sliding = sliding_of(filter_axes(back.context, 1, false), false);
  Sliding spreading{sliding.axes, true};
  for (int64_t a = 0; a < count; ++a) spreading.axes[a].output = x.shape[2 + a];
  const Value by_channel = moved_axis(back.dy[0], 0, 1);
  Value dy = in_groups(by_channel, groups);
  for (int64_t a = 0; a <= count; ++a) dy = unsqueezed(dy, 2);
  return {convolved(back.dy[0], moved_axis(in_groups(back[1], groups), 1, 2), {}, spreading),
          reshaped(contraction(dy, unsqueezed(in_groups(windows_of(x, sliding), groups), 1), count + 1),
                   back[1].shape),
          moved_axis(back.dy[0], 1, count + 1)};
}

template <bool Transposed>
AxisEffect conv_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0 || place.axis == 1) return {Reach::all};
  return sliding_along(context, filter_axes(context, 1, Transposed), place, Transposed);
}

constexpr Op kConv[] = {
    {.name = "Conv",
     .inputs = {2, 3},
     .infer = infer_conv<false>,
     .lower = lower_conv<false>,
     .along = conv_along<false>,
     .attributes = "auto_pad dilations group kernel_shape pads strides",
     .is_costly = true,
     .gradient = conv_gradient},
    {.name = "ConvTranspose",
     .inputs = {2, 3},
     .infer = infer_conv<true>,
     .lower = lower_conv<true>,
     .along = conv_along<true>,
     .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     .is_costly = true}};

}  // namespace

Ops conv_ops() { return kConv; }

}  // namespace rondel::ops
