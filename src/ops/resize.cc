// Resize, one axis at a time: each output is a weighted sum of a few inputs along it.
#include <cmath>

#include "ops/common.h"

namespace rondel::ops {
namespace {

struct ResizedAxis {
  int64_t axis;
  Dim output;
  double scale = 1;  // set only if the sizes are numbers
  double start = 0;  // of the region, as a fraction of the axis
  double end = 1;
};

enum Coordinates { kHalfPixel, kSymmetric, kPyTorch, kCorners, kAsymmetric, kCrop, kHalfPixelNearest };

Coordinates coordinates_of(Site& site) {
  return static_cast<Coordinates>(
      site.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                   "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
}

int64_t whole_size(double size) {
  if (!(size >= 0 && size < 0x1p62)) fail("a size would be ", size);
  return static_cast<int64_t>(size);
}

std::vector<ResizedAxis> resized_axes(Site& site) {
  const Axes axes =
      site.has("axes") ? checked_axes(site.list<int64_t>("axes"), site.rank(0)) : first_axes(site.rank(0));
  const bool has_sizes = site.has(3) && product(site.shape(3)) != 0;
  const Dims sizes = has_sizes ? site.sizes(3) : Dims();
  const std::vector<double> scales = has_sizes ? std::vector<double>() : site.reals(2);
  site.same(has_sizes ? std::ssize(sizes) : std::ssize(scales), std::ssize(axes),
            "the numbers of sizes or scales and of axes");
  const std::vector<double> region = coordinates_of(site) == kCrop ? site.reals(1) : std::vector<double>();
  if (coordinates_of(site) == kCrop)
    site.same(std::ssize(region), 2 * std::ssize(axes), "the size of roi and twice the number of axes");
  const size_t policy = site.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});

  std::vector<ResizedAxis> result;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& input = site.shape(0)[axes[i]];
    ResizedAxis& axis = result.emplace_back(ResizedAxis{axes[i], has_sizes ? sizes[i] : Dim::unknown()});
    if (!region.empty()) std::tie(axis.start, axis.end) = std::pair(region[i], region[axes.size() + i]);
    if (!has_sizes && !(scales[i] > 0)) fail("a scale is ", scales[i], ", expected more than 0");
    if (input.is_number() && (!has_sizes || sizes[i].is_number())) {
      const auto length = static_cast<double>(input.number());
      axis.scale = has_sizes ? static_cast<double>(sizes[i].number()) / length : scales[i];
      // In float32, as ONNX Runtime does: 10 * 0.7 is then 7.
      if (!has_sizes) axis.output = whole_size(static_cast<float>(length) * static_cast<float>(axis.scale));
    } else if (policy != 0) {
      throw Unknown();
    } else if (!has_sizes && scales[i] == std::floor(scales[i])) {
      axis.output = input * whole_size(scales[i]);
    }
  }
  if (!has_sizes || policy == 0 || result.empty()) return result;
  const double scale = (policy == 1 ? std::ranges::min(result, {}, &ResizedAxis::scale)
                                    : std::ranges::max(result, {}, &ResizedAxis::scale))
                           .scale;
  for (ResizedAxis& axis : result) {
    axis.scale = scale;
    axis.output = whole_size(scale * static_cast<double>(site.shape(0)[axis.axis].number()) + 0.5);
  }
  return result;
}

void infer_resize(Site& site) {
  Dims shape = site.shape(0);
  for (const ResizedAxis& axis : resized_axes(site)) shape[axis.axis] = axis.output;
  site.set(0, site.dtype(0), shape);
}

// Where output `index` lies among the inputs, worked out in T.
template <class T>
double source_of(Coordinates coordinates, const ResizedAxis& axis, int64_t size, int64_t position) {
  const auto input = static_cast<T>(size);
  const auto index = static_cast<T>(position);
  const auto output = static_cast<T>(axis.output.number());
  const auto scale = static_cast<T>(axis.scale);
  const T shifted = (index + T(0.5)) / scale;
  switch (coordinates) {
    case kSymmetric:
      return input / 2 * (1 - output / (scale * input)) + shifted - T(0.5);
    case kPyTorch:
      return output > 1 ? shifted - T(0.5) : 0;
    case kCorners:
      return output > 1 ? index * (input - 1) / (output - 1) : 0;
    case kAsymmetric:
      return index / scale;
    case kCrop:
      return (input - 1) * (output > 1 ? axis.start + index * (axis.end - axis.start) / (output - 1)
                                       : (axis.start + axis.end) / 2);
    case kHalfPixelNearest:
      return shifted;
    default:
      return shifted - T(0.5);
  }
}

// The weight of an input at this distance.
double weight_at(double distance, bool is_cubic, double a) {
  if (!is_cubic) return std::max(0.0, 1 - distance);
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((distance - 5) * distance + 8) * distance * a - 4 * a : 0;
}

Value nearest(Lowering& site, const Value& x, const ResizedAxis& axis, const std::vector<double>& sources) {
  const size_t rounding =
      site.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "outward"});
  const bool goes_up = rounding == 3 || (rounding == 4 && axis.scale < 1);
  std::vector<int64_t> positions;
  for (const double at : sources) {
    const double whole = rounding == 0   ? std::ceil(at - 0.5)
                         : rounding == 1 ? std::floor(at + 0.5)
                         : goes_up       ? std::ceil(at)
                                         : std::floor(at);
    positions.push_back(std::clamp<int64_t>(static_cast<int64_t>(whole), 0, x.shape[axis.axis] - 1));
  }
  return taken(x, axis.axis, site.builder.vector(positions));
}

Value interpolated(Lowering& site, const Value& x, const ResizedAxis& axis,
                   const std::vector<double>& sources, bool is_cubic) {
  const int64_t input = x.shape[axis.axis];
  const double shrink = site.integer("antialias", 0) != 0 ? std::min(axis.scale, 1.0) : 1;
  const int64_t reach = whole_size(std::ceil((is_cubic ? 2 : 1) / shrink));
  const double a = site.real("cubic_coeff_a", -0.75);
  const bool excludes = site.integer("exclude_outside", 0) != 0;
  site.builder.charge(checked_multiply(reach, std::ssize(sources)), 32);
  std::vector<std::vector<int64_t>> positions(2 * reach);
  std::vector<std::vector<double>> weights(2 * reach);
  for (const double source : sources) {
    double total = 0;
    for (int64_t tap = 0; tap < 2 * reach; ++tap) {
      const int64_t position = static_cast<int64_t>(std::floor(source)) + 1 - reach + tap;
      const bool is_inside = position >= 0 && position < input;
      positions[tap].push_back(std::clamp<int64_t>(position, 0, input - 1));
      total += weights[tap].emplace_back(
          excludes && !is_inside
              ? 0
              : weight_at(std::abs(static_cast<double>(position) - source) * shrink, is_cubic, a));
    }
    for (std::vector<double>& each : weights) each.back() /= total;
  }
  Value sum;
  for (int64_t tap = 0; tap < 2 * reach; ++tap) {
    const Value term = taken(x, axis.axis, site.builder.vector(positions[tap])) *
                       along(cast_to(site.builder.vector(weights[tap]), x.dtype), axis.axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

Values lower_resize(Lowering& site) {
  const size_t mode = site.choice("mode", {"nearest", "linear", "cubic"});
  const Coordinates coordinates = coordinates_of(site);
  if (product_of(site.output_shape()) == 0)
    return {filled(site.builder, 0, {site.dtype(0), site.output_shape()})};
  if (site.output_shape() == site[0].shape && coordinates != kCrop) return {site[0]};
  if (site[0].numel() == 0) fail("an empty input cannot grow");
  Value x = mode == 0 || site.dtype(0) == DType::float64 ? site[0] : cast_to(site[0], DType::float32);
  Values inside;
  for (const ResizedAxis& axis : resized_axes(site)) {
    const auto input = static_cast<double>(x.shape[axis.axis]);
    if (axis.scale == 1 && axis.start == 0 && axis.end == 1) continue;
    site.builder.charge(axis.output.number(), 24);
    std::vector<double> sources;
    std::vector<uint8_t> is_inside;
    for (int64_t i = 0; i < axis.output.number(); ++i) {
      // A tie between two nearest inputs falls as it does in ONNX Runtime's float32.
      const double source =
          (mode == 0 ? source_of<float> : source_of<double>)(coordinates, axis, x.shape[axis.axis], i);
      is_inside.push_back(source >= 0 && source <= input - 1 ? 1 : 0);
      sources.push_back(source >= -input && source <= 2 * input ? source : 0);
    }
    x = mode == 0 ? nearest(site, x, axis, sources) : interpolated(site, x, axis, sources, mode == 2);
    if (coordinates == kCrop) inside.push_back(along(site.builder.vector(is_inside), axis.axis, x.rank()));
  }
  for (const Value& mask : inside) x = where(mask, x, like(x, site.real("extrapolation_value", 0)));
  return {cast_to(x, site.dtype(0))};
}

constexpr Op kResize[] = {{.name = "Resize",
                           .inputs = {1, 4},
                           .infer = infer_resize,
                           .lower = lower_resize,
                           .attributes =
                               "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                               "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
                           .is_costly = true}};

}  // namespace

Ops resize_ops() { return kResize; }

}  // namespace rondel::ops
