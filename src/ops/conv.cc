// Conv and ConvTranspose, over any number of spatial axes.
#include "ops/sliding.h"

namespace rondel::ops {
namespace {

template <bool Transposed>
std::vector<SlidingAxis> filter_axes(Site& site) {
  site.need_at_least(site.rank(1), 3, "the rank of the weights");
  const Dims kernel(site.shape(1).begin() + 2, site.shape(1).end());
  const std::vector<int64_t> stated = site.list<int64_t>("kernel_shape");
  if (!stated.empty())
    site.same(std::ssize(stated), std::ssize(kernel), "the ranks of kernel_shape and of the filters");
  for (size_t a = 0; a < stated.size(); ++a)
    site.same(stated[a], kernel[a], "kernel_shape and the size of the filters");
  return sliding_axes(site, kernel, Transposed);
}

template <bool Transposed>
void infer_conv(Site& site) {
  site.need_one_dtype({0, 1, 2});
  const std::vector<SlidingAxis> axes = filter_axes<Transposed>(site);
  const Dims& weights = site.shape(1);
  const int64_t groups = site.integer("group", 1);
  site.need_at_least(groups, 1, "group");
  site.same(weights[0] / groups * groups, weights[0], "the whole groups and the first size of the weights");
  site.same(site.shape(0)[1], Transposed ? weights[0] : weights[1] * groups,
            "the channels of the input and of the weights");
  const Dim channels = Transposed ? weights[1] * groups : weights[0];
  if (site.has(2)) site.same(site.shape(2, 1)[0], channels, "the size of the bias and the output's channels");
  site.set(0, site.dtype(0), slid_shape(site, channels, axes));
}

// With an axis of `groups` in front of this one.
Value in_groups(const Value& x, int64_t axis, int64_t groups) {
  Shape shape = x.shape;
  shape[axis] /= groups;
  shape.insert(shape.begin() + axis, groups);
  return reshaped(x, shape);
}

template <bool Transposed>
Values lower_conv(Lowering& site) {
  const Value weights = in_groups(site[1], 0, site.integer("group", 1));
  return {convolved(site[0], Transposed ? moved_axis(weights, 1, 2) : weights, site[2],
                    sliding_of(filter_axes<Transposed>(site), Transposed))};
}

// x [batch, channels, spatial axes...] as [channels, kernel axes..., batch, output axes...].
Value windows_of(Value x, const Sliding& sliding) {
  const auto count = std::ssize(sliding.axes);
  Spec padded = x.spec();
  for (int64_t a = 0; a < count; ++a) {
    const WindowAxis& axis = sliding.axes[a];
    padded.shape[2 + a] = std::max(axis.pad + x.shape[2 + a],
                                   (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1);
  }
  const auto inside = [&](Value whole) {
    for (int64_t a = 0; a < count; ++a) whole = sliced(whole, 2 + a, sliding.axes[a].pad, x.shape[2 + a]);
    return whole;
  };
  x = moved_axis(zeros_but(padded, inside, x), 0, 1);
  for (int64_t a = 0; a < count; ++a) {
    const WindowAxis& axis = sliding.axes[a];
    const int64_t stride = x.strides[2 + 2 * a];
    x = sliced(x, 2 + 2 * a, 0, axis.output, axis.stride);
    x.shape.insert(x.shape.begin() + 1 + a, axis.kernel);
    x.strides.insert(x.strides.begin() + 1 + a, stride * axis.dilation);
  }
  return x;
}

Values conv_gradient(const Backprop& back) {
  const Value& x = back[0];
  const int64_t groups = back.site.integer("group", 1);
  const int64_t count = x.rank() - 2;
  const Sliding sliding = sliding_of(filter_axes<false>(back.site), false);
  Sliding spreading{sliding.axes, true};
  for (int64_t a = 0; a < count; ++a) spreading.axes[a].output = x.shape[2 + a];
  const Value by_channel = moved_axis(back.dy[0], 0, 1);
  Value dy = in_groups(by_channel, 0, groups);
  for (int64_t a = 0; a <= count; ++a) dy = unsqueezed(dy, 2);
  return {convolved(back.dy[0], moved_axis(in_groups(back[1], 0, groups), 1, 2), {}, spreading),
          reshaped(contracted(dy, unsqueezed(in_groups(windows_of(x, sliding), 0, groups), 1), count + 1),
                   back[1].shape),
          moved_axis(back.dy[0], 1, count + 1)};
}

constexpr Op kConv[] = {
    {.name = "Conv",
     .inputs = {2, 3},
     .infer = infer_conv<false>,
     .lower = lower_conv<false>,
     .attributes = "auto_pad dilations group kernel_shape pads strides",
     .is_costly = true,
     .gradient = conv_gradient},
    {.name = "ConvTranspose",
     .inputs = {2, 3},
     .infer = infer_conv<true>,
     .lower = lower_conv<true>,
     .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     .is_costly = true}};

}  // namespace

Ops conv_ops() { return kConv; }

}  // namespace rondel::ops
