// DFT, STFT, their window functions, and rondel.Unfold, which cuts frames as an STFT does.
// A signal's last axis is its real part, or its real and imaginary parts.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void check_signal(InferenceContext& context) {
  if (!is_floating(context.dtype(0)))
    fail("the signal is ", to_string(context.dtype(0)), ", expected floats");
  context.need_at_least(context.rank(0), 2, "the rank");
  const Dim& parts = context.shape(0).back();
  if (parts.is_number() && parts != 1 && parts != 2)
    fail("the signal's last size is ", parts.text(), ", expected 1 or 2");
}

// x, cut or padded with zeros to `size` along the axis.
Value resized_to(const Value& x, int64_t axis, Size size) {
  if (size <= x.shape[axis]) return sliced(x, axis, 0, size);
  return concatenated({x, expanded(like(x, 0), sliced(x, axis, 0, size - x.shape[axis]).shape)}, axis);
}

// The transform of a signal along the axis before its last.
Value spectrum_of(const Value& signal, bool inverse) {
  Value x = resized_to(signal, signal.rank() - 1, 2);
  if (x.numel() == 0) return x;
  return reshaped(
      fourier_transformed(reshaped(x, {x.numel_of(0, x.rank() - 2), x.shape.end()[-2], 2}), inverse),
      x.shape);
}

struct Dft {
  int64_t axis;
  bool is_inverse;
  bool is_one_sided;  // the spectrum holds only the first half, as the signal is real
  Dim length;

  explicit Dft(InferenceContext& context)
      : is_inverse(context.integer("inverse", 0) != 0), is_one_sided(context.integer("onesided", 0) != 0) {
    check_signal(context);
    need_one_value(context, 1);
    need_one_value(context, 2);
    axis = checked_axis(context.has(2) ? context.integers(2)[0] : -2, context.rank(0));
    if (axis == context.rank(0) - 1) fail("the axis is the last, which holds the real and imaginary parts");
    length = context.shape(0)[axis];
    if (is_inverse && is_one_sided) length = (length - 1) * 2;
    if (context.has(1)) length = context.sizes(1)[0];
    context.need_at_least(length, 1, "the length of the transform");
  }
};

void infer_dft(InferenceContext& context) {
  const Dft dft(context);
  Dims shape = context.shape(0);
  shape[dft.axis] = dft.is_one_sided && !dft.is_inverse ? dft.length / 2 + 1 : dft.length;
  shape.back() = dft.is_one_sided && dft.is_inverse ? 1 : 2;
  context.set(0, context.dtype(0), shape);
}

Values lower_dft(LoweringContext& context) {
  const Dft dft(context);
  const int64_t inner = context.rank(0) - 2;
  const Size length = dft.length.number();
  Value x = moved_axis(context[0], dft.axis, inner);
  if (dft.is_inverse && dft.is_one_sided) {
    // The other half mirrors this one, with the imaginary parts negated.
    x = resized_to(resized_to(x, inner, length / 2 + 1), inner + 1, 2);
    const Value mirrored = reversed(sliced(x, inner, 1, (length - 1) / 2), inner);
    x = concatenated({x, mirrored * cast_to(context.builder.vector<float>({1, -1}), x.dtype)}, inner);
  }
  const Value y = moved_axis(spectrum_of(resized_to(x, inner, length), dft.is_inverse), inner, dft.axis);
  const Sizes shape = context.output_shape();
  return {sliced(sliced(y, dft.axis, 0, shape[dft.axis]), inner + 1, 0, shape.back())};
}

AxisEffect dft_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart_if(input == 0 && place.axis != Dft(context).axis && place.axis < context.rank(0) - 1, place);
}

// How many frames fit along an axis of the first input.
Dim frame_count(InferenceContext& context, int64_t axis, const Dim& length, const Dim& hop) {
  context.need_at_least(hop, 1, "the step from frame to frame");
  context.need_at_least(length, 1, "the length of a frame");
  if (context.node.sliding_axis) return context.sizes(context.inputs.size() - 1)[0];
  const Dim room = context.shape(0)[axis] - length;
  context.need_at_least(room, 0, "the length of the signal less that of a frame");
  return room / hop + 1;
}

// A view of x in which the axis counts overlapping frames, and a new axis after it runs along each.
Value frames_of(const Value& x, int64_t axis, Size count, Size length, Size hop) {
  Value frames = unsqueezed(sliced(x, axis, 0, length), axis);
  frames.shape[axis] = count;
  if (count > 1) frames.strides[axis] = x.strides[axis] * hop;
  return frames;
}

int64_t unfolded_axis(InferenceContext& context) {
  return checked_axis(context.integer("axis"), context.rank(0));
}

void infer_unfold(InferenceContext& context) {
  need_one_value(context, 1);
  Dims shape = context.shape(0);
  shape.push_back(context.sizes(1)[0]);
  const int64_t axis = unfolded_axis(context);
  shape[axis] = frame_count(context, axis, shape.back(), context.integer("step"));
  context.set(0, context.dtype(0), shape);
}

Values lower_unfold(LoweringContext& context) {
  const Sizes shape = context.output_shape();
  const int64_t axis = unfolded_axis(context);
  if (shape[axis] == 0) return {expanded(like(context[0], 0), shape)};
  return {moved_axis(frames_of(context[0], axis, shape[axis], shape.back(), context.integer("step")),
                     axis + 1, context.rank(0))};
}

AxisEffect unfold_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0 || place.axis != unfolded_axis(context)) return apart_if(input == 0, place);
  return {Reach::window, {place}, {{context.sizes(1)[0], context.integer("step"), 0}}};
}

Dim stft_length(InferenceContext& context) {
  if (!context.has(3)) return context.has(2) ? context.shape(2, 1)[0] : context.shape(0)[1];
  const Dim length = context.sizes(3)[0];
  return context.has(2)
             ? context.same(context.shape(2, 1)[0], length, "the size of the window and frame_length")
             : length;
}

void infer_stft(InferenceContext& context) {
  // ONNX Runtime also takes a real signal without the axis for its parts.
  if (context.rank(0) != 2 && context.shape(0, 3).size() == 3) check_signal(context);
  context.need_one_dtype({0, 2});
  need_one_value(context, 1);
  need_one_value(context, 3);
  const Dim length = stft_length(context);
  const Dim frames = frame_count(context, 1, length, context.sizes(1)[0]);
  const Dim bins = context.integer("onesided", 1) != 0 ? length / 2 + 1 : length;
  context.set(0, context.dtype(0), {context.shape(0)[0], frames, bins, 2});
}

Values lower_stft(LoweringContext& context) {
  const Sizes shape = context.output_shape();
  if (shape[1] == 0) return {expanded(like(context[0], 0), shape)};
  const Value x = context.rank(0) == 2 ? unsqueezed(context[0], 2) : context[0];
  const Value frames = frames_of(x, 1, shape[1], stft_length(context).number(), context.sizes(1)[0].number());
  return {
      sliced(spectrum_of(context[2] ? frames * unsqueezed(context[2], 1) : frames, false), 2, 0, shape[2])};
}

AxisEffect stft_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0 || place.axis == 2) return {Reach::all};
  if (place.axis == 0) return apart(place);
  const int64_t hop = context.integers(1)[0];
  return {Reach::window, {place}, {{stft_length(context), hop, 0}}};
}

void infer_window(InferenceContext& context) {
  need_one_value(context, 0);
  context.set(0, dtype_attribute(context, "output_datatype", DType::float32), {context.sizes(0)[0]});
}

// a - b cos(t) + c cos(2 t), over one turn of t.
Values cosine_window(LoweringContext& context, double a, double b, double c) {
  const Sizes shape = context.output_shape();
  const int64_t shortening = context.integer("periodic", 1) != 0 ? 0 : 1;
  const auto fill = [=](Numbers size, std::byte* data) {
    const int64_t period = std::max<int64_t>(size[0] - shortening, 1);
    const auto cosine = [&](int64_t k) {
      return math::sincos_of_turns(static_cast<double>(k % period) / static_cast<double>(period)).cos;
    };
    for (int64_t i = 0; i < size[0]; ++i)
      reinterpret_cast<double*>(data)[i] = a - b * cosine(i) + c * cosine(2 * i);
  };
  return {
      cast_to(tabulated(context.builder, {DType::float64, shape}, shape, fill), context.outputs[0].dtype)};
}

Values lower_hamming(LoweringContext& context) {
  return cosine_window(context, context.real("alpha", 0.54), context.real("beta", 0.46), 0);
}

constexpr Op window_op(std::string_view name, Values (*lower)(LoweringContext&),
                       std::string_view attributes = "output_datatype periodic") {
  return {.name = name,
          .inputs = {1, 1},
          .infer = infer_window,
          .lower = lower,
          .along = along_none,
          .attributes = attributes};
}

constexpr Op kFourier[] = {
    {.name = "DFT",
     .inputs = {1, 3},
     .infer = infer_dft,
     .lower = lower_dft,
     .along = dft_along,
     .attributes = "inverse onesided",
     .is_costly = true},
    {.name = "STFT",
     .inputs = {2, 4},
     .infer = infer_stft,
     .lower = lower_stft,
     .along = stft_along,
     .attributes = "onesided",
     .is_costly = true},
    {.name = "rondel.Unfold",
     .inputs = {2, 2},
     .infer = infer_unfold,
     .lower = lower_unfold,
     .along = unfold_along,
     .attributes = "axis step"},
    window_op("BlackmanWindow",
              [](LoweringContext& context) { return cosine_window(context, 0.42, 0.5, 0.08); }),
    window_op("HammingWindow", lower_hamming, "alpha beta output_datatype periodic"),
    window_op("HannWindow", [](LoweringContext& context) { return cosine_window(context, 0.5, 0.5, 0); })};

}  // namespace

Ops fourier_ops() { return kFourier; }

}  // namespace rondel::ops
