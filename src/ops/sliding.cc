#include "ops/sliding.h"

namespace rondel::ops {
namespace {

std::vector<int64_t> per_axis(Site& site, const char* name, size_t count, int64_t otherwise, int64_t least) {
  constexpr int64_t most = int64_t{1} << 24;
  std::vector<int64_t> values = site.list<int64_t>(name);
  if (values.empty()) values.assign(count, otherwise);
  if (values.size() != count ||
      std::ranges::any_of(values, [&](int64_t value) { return value < least || value > most; }))
    fail(name, " is ", bracketed(values), ", expected ", count, " values from ", least, " to ", most);
  return values;
}

}  // namespace

std::vector<SlidingAxis> sliding_axes(Site& site, const Dims& kernel, bool transposed) {
  enum { kExplicit, kValid, kSameUpper, kSameLower };
  const size_t count = kernel.size();
  site.need_at_least(std::ssize(kernel), 1, "the number of spatial axes");
  const Dims& input = site.shape(0, std::ssize(kernel) + 2);
  const size_t padding = site.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const auto strides = per_axis(site, "strides", count, 1, 1);
  const auto dilations = per_axis(site, "dilations", count, 1, 1);
  const auto pads =
      padding == kExplicit ? per_axis(site, "pads", 2 * count, 0, 0) : std::vector<int64_t>(2 * count);
  const auto extra = per_axis(site, "output_padding", count, 0, 0);
  const std::vector<int64_t> wanted =
      site.list<int64_t>("output_shape");  // may have the batch and channels too
  if (!wanted.empty() && wanted.size() < count)
    fail("output_shape is ", bracketed(wanted), ", expected ", count, " sizes");

  std::vector<SlidingAxis> axes;
  for (size_t a = 0; a < count; ++a) {
    const Dim& size = input[a + 2];
    const int64_t stride = strides[a];
    site.need_at_least(kernel[a], 1, "the size of the kernel");
    const Dim reach = (kernel[a] - 1) * dilations[a] + 1;
    SlidingAxis axis{0, kernel[a], stride, dilations[a], pads[a], pads[count + a]};
    const auto share_pads = [&](const Dim& total) {
      axis.before = padding == kSameUpper ? total / 2 : total - total / 2;
      axis.after = total - axis.before;
    };
    if (transposed) {
      const Dim full = (size - 1) * stride + extra[a] + reach;
      axis.output = !wanted.empty()         ? wanted[wanted.size() - count + a]
                    : padding >= kSameUpper ? size * stride
                                            : full - axis.before - axis.after;
      if (!wanted.empty() || padding >= kSameUpper) share_pads(max(full - axis.output, 0));
    } else if (padding >= kSameUpper) {
      axis.output = (size + (stride - 1)) / stride;
      share_pads(max((axis.output - 1) * stride + reach - size, 0));
    } else if (site.integer("ceil_mode", 0) != 0) {
      // The last window may not start in the padding.
      axis.output = min((size + axis.before + axis.after - reach + (stride - 1)) / stride + 1,
                        (size + axis.before + (stride - 1)) / stride);
    } else if (const Dim room = size + axis.before + axis.after - reach;
               room.is_number() && site.node.op.ends_with("Pool")) {
      // Rounding toward zero, ONNX Runtime lets one window hang over a short input.
      axis.output = room.number() / stride + 1;
    } else {
      site.need_at_least(room, 0, "the padded size less the kernel's");
      axis.output = room / stride + 1;
    }
    axes.push_back(axis);
  }
  return axes;
}

Sliding sliding_of(const std::vector<SlidingAxis>& axes, bool transposed) {
  Sliding sliding{{}, transposed};
  for (const SlidingAxis& axis : axes)
    sliding.axes.push_back(
        {axis.output.number(), axis.kernel.number(), axis.stride, axis.dilation, axis.before.number()});
  return sliding;
}

Dims slid_shape(Site& site, const Dim& channels, const std::vector<SlidingAxis>& axes) {
  Dims shape{site.shape(0)[0], channels};
  for (const SlidingAxis& axis : axes) shape.push_back(axis.output);
  return shape;
}

}  // namespace rondel::ops
