#include "ops/sliding.h"

namespace rondel::ops {
namespace {

std::vector<int64_t> per_axis(InferenceContext& context, const char* name, size_t count, int64_t otherwise,
                              int64_t least) {
  constexpr int64_t most = int64_t{1} << 24;
  std::vector<int64_t> values = context.list<int64_t>(name);
  if (values.empty()) values.assign(count, otherwise);
  if (values.size() != count ||
      std::ranges::any_of(values, [&](int64_t value) { return value < least || value > most; }))
    fail(name, " is ", bracketed(values), ", expected ", count, " values from ", least, " to ", most);
  return values;
}

}  // namespace

std::vector<SlidingAxis> sliding_axes(InferenceContext& context, const Dims& kernel, bool transposed) {
  enum { kExplicit, kValid, kSameUpper, kSameLower };
  const size_t count = kernel.size();
  context.need_at_least(std::ssize(kernel), 1, "the number of spatial axes");
  const Dims& input = context.shape(0, std::ssize(kernel) + 2);
  const size_t padding = context.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const auto strides = per_axis(context, "strides", count, 1, 1);
  const auto dilations = per_axis(context, "dilations", count, 1, 1);
  const auto pads =
      padding == kExplicit ? per_axis(context, "pads", 2 * count, 0, 0) : std::vector<int64_t>(2 * count);
  const auto extra = per_axis(context, "output_padding", count, 0, 0);
  // This may list the batch and the channels too.
  const std::vector<int64_t> wanted = context.list<int64_t>("output_shape");
  if (!wanted.empty() && wanted.size() < count)
    fail("output_shape is ", bracketed(wanted), ", expected ", count, " sizes");

  std::vector<SlidingAxis> axes;
  for (size_t a = 0; a < count; ++a) {
    const Dim& size = input[a + 2];
    const int64_t stride = strides[a];
    context.need_at_least(kernel[a], 1, "the size of the kernel");
    const Dim reach = (kernel[a] - 1) * dilations[a] + 1;
    SlidingAxis axis{0, kernel[a], stride, dilations[a], pads[a], pads[count + a]};
    const auto share_pads = [&](const Dim& total) {
      axis.before = padding == kSameUpper ? total / 2 : total - total / 2;
      axis.after = total - axis.before;
    };
    if (context.node.sliding_axis == static_cast<int64_t>(a + 2)) {
      Dims block = context.sizes(context.inputs.size() - 1);
      block.resize(3);
      axis.output = block[0];
      // The padding after the end is what the whole clip has, which pools may count.
      if (padding >= kSameUpper) share_pads(max(reach - stride, 0));
      axis.before = block[1];
      axis.phase = block[2];
    } else if (transposed) {
      const Dim full = (size - 1) * stride + extra[a] + reach;
      if (!wanted.empty()) {
        axis.output = wanted[wanted.size() - count + a];
      } else if (padding >= kSameUpper) {
        axis.output = size * stride;
      } else {
        axis.output = full - axis.before - axis.after;
      }
      if (!wanted.empty() || padding >= kSameUpper) share_pads(max(full - axis.output, 0));
    } else if (padding >= kSameUpper) {
      axis.output = (size + (stride - 1)) / stride;
      share_pads(max((axis.output - 1) * stride + reach - size, 0));
    } else if (reach == 1 && stride == 1 && axis.after == 0) {
      axis.output = size + axis.before;  // which may be 0, in a step without frames
    } else if (context.integer("ceil_mode", 0) != 0) {
      // The last window may not start in the padding.
      axis.output = min((size + axis.before + axis.after - reach + (stride - 1)) / stride + 1,
                        (size + axis.before + (stride - 1)) / stride);
    } else if (const Dim room = size + axis.before + axis.after - reach;
               room.is_number() && context.node.op.ends_with("Pool")) {
      // Rounding toward zero, ONNX Runtime lets one window hang over a short input.
      axis.output = (room.number() < 0 ? room + (stride - 1) : room) / stride + 1;
    } else {
      context.need_at_least(room, 0, "the padded size less the kernel's");
      axis.output = room / stride + 1;
    }
    axes.push_back(axis);
  }
  return axes;
}

std::vector<SlidingAxis> filter_axes(InferenceContext& context, size_t weights, bool transposed) {
  context.need_at_least(context.rank(weights), 3, "the rank of the weights");
  const Dims kernel(context.shape(weights).begin() + 2, context.shape(weights).end());
  const std::vector<int64_t> stated = context.list<int64_t>("kernel_shape");
  if (!stated.empty())
    context.same(std::ssize(stated), std::ssize(kernel), "the ranks of kernel_shape and of the filters");
  for (size_t a = 0; a < stated.size(); ++a)
    context.same(stated[a], kernel[a], "kernel_shape and the size of the filters");
  return sliding_axes(context, kernel, transposed);
}

Dims convolved_shape(InferenceContext& context, size_t weights, size_t bias, bool transposed) {
  const std::vector<SlidingAxis> axes = filter_axes(context, weights, transposed);
  const Dims& filters = context.shape(weights);
  const int64_t groups = context.integer("group", 1);
  context.need_at_least(groups, 1, "group");
  context.same(filters[0] / groups * groups, filters[0],
               "the whole groups and the first size of the weights");
  context.same(context.shape(0)[1], transposed ? filters[0] : filters[1] * groups,
               "the channels of the input and of the weights");
  const Dim channels = transposed ? filters[1] * groups : filters[0];
  if (context.has(bias))
    context.same(context.shape(bias, 1)[0], channels, "the size of the bias and the output's channels");
  return slid_shape(context, channels, axes);
}

Value in_groups(const Value& x, int64_t groups) {
  Sizes shape = x.shape;
  shape[0] /= groups;
  shape.insert(shape.begin(), groups);
  return reshaped(x, shape);
}

AxisEffect sliding_along(InferenceContext& context, const std::vector<SlidingAxis>& axes,
                         const AxisPlace& place, bool transposed) {
  if (place.axis < 2) return apart(place);
  const SlidingAxis& axis = axes[place.axis - 2];
  const bool is_pointwise =
      axis.kernel == 1 && axis.stride == 1 && axis.before == 0 && axis.output == context.shape(0)[place.axis];
  if (is_pointwise) return apart(place);
  const bool may_be_tiled =
      context.node.op == "Conv" && axes.size() == 2 && axis.kernel == 3 && axis.stride == 1;
  return {Reach::window,
          {place},
          {{(axis.kernel - 1) * axis.dilation + 1, axis.stride, axis.before, transposed,
            may_be_tiled ? 2 * axis.dilation : 1}}};
}

Sliding sliding_of(const std::vector<SlidingAxis>& axes, bool transposed) {
  Sliding sliding{{}, transposed};
  for (const SlidingAxis& axis : axes)
    sliding.axes.push_back({axis.output.number(), axis.kernel.number(), axis.stride, axis.dilation,
                            axis.before.number(), axis.phase.number()});
  return sliding;
}

Dims slid_shape(InferenceContext& context, const Dim& channels, const std::vector<SlidingAxis>& axes) {
  Dims shape{context.shape(0)[0], channels};
  for (const SlidingAxis& axis : axes) shape.push_back(axis.output);
  return shape;
}

}  // namespace rondel::ops
