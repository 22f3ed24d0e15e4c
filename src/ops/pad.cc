// Pad: along each axis, concatenates x with margins that are taken from x or from a constant.
#include "ops/common.h"

namespace rondel::ops {
namespace {

enum PadMode { kConstant, kReflect, kEdge, kWrap };

PadMode mode_of(InferenceContext& context) {
  return static_cast<PadMode>(context.choice("mode", {"constant", "reflect", "edge", "wrap"}));
}

void infer_pad(InferenceContext& context) {
  const Dims pads = pads_of(context);
  Dims shape = context.shape(0);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] + pads[axis] + pads[shape.size() + axis];
  context.set(0, context.dtype(0), shape);
}

// The `count` positions before or after the axis, as the mode continues x past its ends.
Value margin(const Value& x, int64_t axis, bool is_after, Size count, PadMode mode, const Value& constant) {
  const Size size = x.shape[axis];
  Sizes shape = x.shape;
  shape[axis] = count = settled(count);
  if (mode == kConstant || count == 0) return expanded(constant, shape);
  if (size == 0) fail("an empty axis can be padded only with a constant");
  if (mode == kEdge) return expanded(sliced(x, axis, is_after ? size - 1 : 0, 1), shape);
  if (mode == kWrap && count <= size) return sliced(x, axis, is_after ? 0 : size - count, count);
  if (mode == kReflect && count < size) return sliced(x, axis, is_after ? size - 2 : count, count, -1);
  // The margin goes round x more than once.
  const auto fill = [mode](Numbers sizes, std::byte* data) {
    const int64_t length = sizes[0];
    const int64_t period = mode == kWrap ? length : std::max<int64_t>(2 * length - 2, 1);
    for (int64_t i = 0; i < sizes[2]; ++i) {
      const int64_t phase = ((sizes[1] + i) % period + period) % period;
      reinterpret_cast<int64_t*>(data)[i] = phase < length ? phase : period - phase;
    }
  };
  return taken(
      x, axis,
      tabulated(x.builder(), {DType::int64, {count}}, {size, is_after ? size : -count, count}, fill));
}

Values lower_pad(LoweringContext& context) {
  const PadMode mode = mode_of(context);
  const Dims pads = pads_of(context);
  Value x = context[0];
  if (context[2] && context[2].numel() > 1)
    fail("the constant has ", context[2].numel().example(), " values, expected 1");
  const Value constant =
      context[2] && context[2].numel() == 1 ? cast_to(reshaped(context[2], {}), x.dtype) : like(x, 0);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size before = pads[axis].number();
    const Size after = pads[x.rank() + axis].number();
    const Size kept = min(before, 0) + min(after, 0) + x.shape[axis];
    if (kept < 0 && mode == kConstant) return {expanded(constant, context.output_shape())};
    if (kept < 0) fail("it crops more than axis ", axis, " has");
    x = sliced(x, axis, max(-before, 0), kept);
    if (before <= 0 && after <= 0) continue;
    x = concatenated({margin(x, axis, false, max(before, 0), mode, constant), x,
                      margin(x, axis, true, max(after, 0), mode, constant)},
                     axis);
  }
  return {x};
}

// x at this offset along the axis, in zeros of that size.
Value placed(const Value& x, int64_t axis, Size offset, Size size) {
  const auto zeros = [&](bool is_after, Size count) {
    return margin(x, axis, is_after, count, kConstant, like(x, 0));
  };
  return concatenated({zeros(false, offset), x, zeros(true, size - offset - x.shape[axis])}, axis);
}

// The gradient of `margin` with respect to an x of that size.
Value margin_gradient(const Value& dy, int64_t axis, bool is_after, Size size, PadMode mode) {
  const Size count = dy.shape[axis];
  if (mode == kEdge) return placed(reduced(Function::add, dy, {axis}), axis, is_after ? size - 1 : 0, size);
  if (mode == kWrap && count <= size) return placed(dy, axis, is_after ? 0 : size - count, size);
  if (mode == kReflect && count < size)
    return placed(sliced(dy, axis, count - 1, count, -1), axis, is_after ? size - 1 - count : 1, size);
  fail("there is no gradient for a margin that is longer than its axis");
}

Values pad_gradient(const Backprop& back) {
  const PadMode mode = mode_of(back.context);
  const Dims pads = pads_of(back.context);
  Value dx = back.dy[0];
  for (int64_t axis = 0; axis < dx.rank(); ++axis) {
    const Size before = pads[axis].number();
    const Size after = pads[dx.rank() + axis].number();
    const Size size = back[0].shape[axis];
    const Size kept = min(before, 0) + min(after, 0) + size;
    if (kept <= 0) return {expanded(like(dx, 0), back[0].shape)};
    const Value padded = dx;
    dx = sliced(padded, axis, max(before, 0), kept);
    if (mode != kConstant && before > 0)
      dx = dx + margin_gradient(sliced(padded, axis, 0, before), axis, false, kept, mode);
    if (mode != kConstant && after > 0)
      dx = dx + margin_gradient(sliced(padded, axis, max(before, 0) + kept, after), axis, true, kept, mode);
    if (kept != size) dx = placed(dx, axis, max(-before, 0), size);
  }
  return {dx};
}

AxisEffect pad_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0) return {Reach::all};
  const Dims pads = pads_of(context);
  if (pads[place.axis] == 0 && pads[context.rank(0) + place.axis] == 0) return apart(place);
  return {context.text("mode") == "wrap" ? Reach::all : Reach::window, {place}};
}

constexpr Op kPad[] = {{.name = "Pad",
                        .inputs = {2, 4},
                        .infer = infer_pad,
                        .lower = lower_pad,
                        .along = pad_along,
                        .attributes = "mode",
                        .gradient = pad_gradient}};

}  // namespace

Dims pads_of(InferenceContext& context) {
  const Dims given = context.sizes(1);
  const int64_t rank = context.rank(0);
  const Axes axes = context.has(3) ? checked_axes(context.integers(3), rank) : first_axes(rank);
  context.same(std::ssize(given), 2 * std::ssize(axes), "the number of pads and twice that of the axes");
  Dims pads(2 * rank);
  for (size_t i = 0; i < given.size(); ++i)
    pads[axes[i % axes.size()] + (i < axes.size() ? 0 : rank)] = given[i];
  return pads;
}

Ops pad_ops() { return kPad; }

}  // namespace rondel::ops
