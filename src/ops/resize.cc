// Resize, one axis at a time: each output is a weighted sum of a few inputs along it.
#include <cmath>

#include "ops/common.h"

namespace rondel::ops {
namespace {

struct ResizedAxis {
  int64_t axis;
  Dim output;
  // Reals, as plan::code_of gives them.
  Size scale = code_of(1);  // set only if the sizes are numbers
  Size start = code_of(0);  // of the region, as a fraction of the axis
  Size end = code_of(1);

  bool is_unchanged() const { return scale == code_of(1) && start == code_of(0) && end == code_of(1); }
};

enum Coordinates { kHalfPixel, kSymmetric, kPyTorch, kCorners, kAsymmetric, kCrop, kHalfPixelNearest };

Coordinates coordinates_of(InferenceContext& context) {
  return static_cast<Coordinates>(
      context.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
}

int64_t whole_size(double size) {
  if (!(size >= 0 && size < 0x1p62)) fail("a size would be ", size);
  return static_cast<int64_t>(size);
}

int64_t checked_scale(Numbers code) {
  if (!(real_of(code[0]) > 0)) fail("a scale is ", real_of(code[0]), ", expected more than 0");
  return code[0];
}

std::vector<ResizedAxis> resized_axes(InferenceContext& context) {
  const Axes axes = context.has("axes") ? checked_axes(context.list<int64_t>("axes"), context.rank(0))
                                        : first_axes(context.rank(0));
  const bool has_sizes = context.has(3) && product(context.shape(3)) != 0;
  const Dims sizes = has_sizes ? context.sizes(3) : Dims();
  const Sizes scales = has_sizes ? Sizes() : context.real_codes(2);
  context.same(has_sizes ? std::ssize(sizes) : std::ssize(scales), std::ssize(axes),
               "the numbers of sizes or scales and of axes");
  const Sizes region = coordinates_of(context) == kCrop ? context.real_codes(1) : Sizes();
  if (coordinates_of(context) == kCrop)
    context.same(std::ssize(region), 2 * std::ssize(axes), "the size of roi and twice the number of axes");
  const size_t policy = context.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});

  std::vector<ResizedAxis> result;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& input = context.shape(0)[axes[i]];
    ResizedAxis& axis = result.emplace_back(ResizedAxis{axes[i], has_sizes ? sizes[i] : Dim::unknown()});
    if (!region.empty()) std::tie(axis.start, axis.end) = std::pair(region[i], region[axes.size() + i]);
    if (!has_sizes) axis.scale = computed({scales[i]}, checked_scale);
    if (input.is_number() && has_sizes && sizes[i].is_number()) {
      axis.scale = computed({sizes[i].number(), input.number()}, [](Numbers lengths) {
        return code_of(static_cast<double>(lengths[0]) / static_cast<double>(lengths[1]));
      });
    } else if (input.is_number() && !has_sizes) {
      // In float32, as ONNX Runtime does: 10 * 0.7 is then 7.
      axis.output = computed({input.number(), axis.scale}, [](Numbers given) {
        return whole_size(static_cast<float>(given[0]) * static_cast<float>(real_of(given[1])));
      });
    } else if (policy != 0) {
      throw Unknown();
    } else if (const double scale = real_of(axis.scale.fixed()); !has_sizes && scale == std::floor(scale)) {
      axis.output = input * whole_size(scale);
    }
  }
  if (!has_sizes || policy == 0 || result.empty()) return result;
  Size scale = result[0].scale;
  for (const ResizedAxis& axis : result) {
    scale = computed({scale, axis.scale}, [policy](Numbers codes) {
      return (policy == 1 ? real_of(codes[1]) < real_of(codes[0]) : real_of(codes[0]) < real_of(codes[1]))
                 ? codes[1]
                 : codes[0];
    });
  }
  for (ResizedAxis& axis : result) {
    axis.scale = scale;
    axis.output = computed({context.shape(0)[axis.axis].number(), scale}, [](Numbers given) {
      return whole_size(real_of(given[1]) * static_cast<double>(given[0]) + 0.5);
    });
  }
  return result;
}

void infer_resize(InferenceContext& context) {
  Dims shape = context.shape(0);
  for (const ResizedAxis& axis : resized_axes(context)) shape[axis.axis] = axis.output;
  context.set(0, context.dtype(0), shape);
}

// A ResizedAxis in one run.
struct Geometry {
  int64_t input;
  int64_t output;
  double scale;
  double start;
  double end;
};

// The coordinate in the input that output `position` maps to, computed in T.
template <class T>
double source_of(Coordinates coordinates, const Geometry& axis, int64_t position) {
  const auto input = static_cast<T>(axis.input);
  const auto index = static_cast<T>(position);
  const auto output = static_cast<T>(axis.output);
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

// A table [rows, outputs] along one axis of x. fill(geometry, source, column) writes the column of one
// output, whose rows are geometry.output apart, given the coordinate in the input that the output maps to.
template <class T, class Fill>
Value table_of(LoweringContext& context, const Value& x, const ResizedAxis& axis, int64_t rows,
               const Fill& fill) {
  const Coordinates coordinates = coordinates_of(context);
  // A tie between two nearest inputs falls as it does in ONNX Runtime's float32.
  const auto locate = context.text("mode") == "linear" || context.text("mode") == "cubic" ? source_of<double>
                                                                                          : source_of<float>;
  const Size output = axis.output.number();
  return tabulated(
      context.builder, {dtype_of<T>, {rows, output}},
      {x.shape[axis.axis], output, axis.scale, axis.start, axis.end}, [=](Numbers given, std::byte* data) {
        const Geometry geometry{given[0], given[1], real_of(given[2]), real_of(given[3]), real_of(given[4])};
        for (int64_t i = 0; i < geometry.output; ++i)
          fill(geometry, locate(coordinates, geometry, i), reinterpret_cast<T*>(data) + i);
      });
}

// The coordinate, or 0 if it is so far outside the input that only extrapolation_value can stand for it.
double in_range(const Geometry& geometry, double source) {
  const auto input = static_cast<double>(geometry.input);
  return source >= -input && source <= 2 * input ? source : 0;
}

Value nearest(LoweringContext& context, const Value& x, const ResizedAxis& axis) {
  const size_t rounding =
      context.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "outward"});
  const auto fill = [rounding](const Geometry& geometry, double source, int64_t* position) {
    const double at = in_range(geometry, source);
    const double whole = [&] {
      if (rounding == 0) return std::ceil(at - 0.5);
      if (rounding == 1) return std::floor(at + 0.5);
      return rounding == 3 || (rounding == 4 && geometry.scale < 1) ? std::ceil(at) : std::floor(at);
    }();
    *position = std::clamp<int64_t>(static_cast<int64_t>(whole), 0, geometry.input - 1);
  };
  return taken(x, axis.axis, selected(table_of<int64_t>(context, x, axis, 1, fill), 0, 0));
}

Value interpolated(LoweringContext& context, const Value& x, const ResizedAxis& axis, bool is_cubic) {
  const auto shrink_for = [antialias = context.integer("antialias", 0) != 0](double scale) {
    return antialias ? std::min(scale, 1.0) : 1;
  };
  const int64_t reach = computed({axis.scale}, [=](Numbers scale) {
                          return whole_size(std::ceil((is_cubic ? 2 : 1) / shrink_for(real_of(scale[0]))));
                        }).fixed();
  const double a = context.real("cubic_coeff_a", -0.75);
  const bool excludes = context.integer("exclude_outside", 0) != 0;
  const auto first_tap = [reach](double source) {
    return static_cast<int64_t>(std::floor(source)) + 1 - reach;
  };
  const Value positions = table_of<int64_t>(
      context, x, axis, 2 * reach, [=](const Geometry& geometry, double source, int64_t* column) {
        for (int64_t tap = 0; tap < 2 * reach; ++tap)
          column[tap * geometry.output] =
              std::clamp<int64_t>(first_tap(in_range(geometry, source)) + tap, 0, geometry.input - 1);
      });
  const Value weights = table_of<double>(
      context, x, axis, 2 * reach, [=](const Geometry& geometry, double source, double* column) {
        source = in_range(geometry, source);
        double total = 0;
        for (int64_t tap = 0; tap < 2 * reach; ++tap) {
          const int64_t position = first_tap(source) + tap;
          const double distance =
              std::abs(static_cast<double>(position) - source) * shrink_for(geometry.scale);
          const bool is_inside = position >= 0 && position < geometry.input;
          total += column[tap * geometry.output] =
              excludes && !is_inside ? 0 : weight_at(distance, is_cubic, a);
        }
        for (int64_t tap = 0; tap < 2 * reach; ++tap) column[tap * geometry.output] /= total;
      });
  Value sum;
  for (int64_t tap = 0; tap < 2 * reach; ++tap) {
    const Value term = taken(x, axis.axis, selected(positions, 0, tap)) *
                       along(cast_to(selected(weights, 0, tap), x.dtype), axis.axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

Values lower_resize(LoweringContext& context) {
  const size_t mode = context.choice("mode", {"nearest", "linear", "cubic"});
  const Coordinates coordinates = coordinates_of(context);
  if (product_of(context.output_shape()) == 0)
    return {filled(context.builder, 0, {context.dtype(0), context.output_shape()})};
  if (context.output_shape() == context[0].shape && coordinates != kCrop) return {context[0]};
  if (context[0].numel() == 0) fail("an empty input cannot grow");
  Value x =
      mode == 0 || context.dtype(0) == DType::float64 ? context[0] : cast_to(context[0], DType::float32);
  Values inside;
  for (const ResizedAxis& axis : resized_axes(context)) {
    if (axis.is_unchanged()) continue;
    if (coordinates == kCrop) {
      const auto fill = [](const Geometry& geometry, double source, uint8_t* is_inside) {
        *is_inside = source >= 0 && source <= static_cast<double>(geometry.input) - 1 ? 1 : 0;
      };
      inside.push_back(
          along(selected(table_of<uint8_t>(context, x, axis, 1, fill), 0, 0), axis.axis, x.rank()));
    }
    x = mode == 0 ? nearest(context, x, axis) : interpolated(context, x, axis, mode == 2);
  }
  for (const Value& mask : inside) x = where(mask, x, like(x, context.real("extrapolation_value", 0)));
  return {cast_to(x, context.dtype(0))};
}

AxisEffect resize_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0) return {context.inputs[input].sizes ? Reach::own : Reach::all};
  return apart_if(
      std::ranges::all_of(resized_axes(context),
                          [&](const ResizedAxis& axis) {
                            return axis.axis != place.axis ||
                                   (axis.is_unchanged() && axis.output == context.shape(0)[axis.axis]);
                          }),
      place);
}

constexpr Op kResize[] = {{.name = "Resize",
                           .inputs = {1, 4},
                           .infer = infer_resize,
                           .lower = lower_resize,
                           .along = resize_along,
                           .attributes =
                               "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                               "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
                           .size_inputs = 0b1000,
                           .is_costly = true}};

}  // namespace

Ops resize_ops() { return kResize; }

}  // namespace rondel::ops
