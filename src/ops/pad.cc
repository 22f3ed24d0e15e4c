// Pad: along each axis, x between views of itself or of a constant.
#include "ops/common.h"

namespace rondel::ops {
namespace {

enum PadMode { kConstant, kReflect, kEdge, kWrap };

// Before each axis, and then after each.
Dims pads_of(Site& site) {
  const Dims given = site.sizes(1);
  const int64_t rank = site.rank(0);
  const Axes axes = site.has(3) ? checked_axes(site.integers(3), rank) : first_axes(rank);
  site.same(std::ssize(given), 2 * std::ssize(axes), "the number of pads and twice that of the axes");
  Dims pads(2 * rank);
  for (size_t i = 0; i < given.size(); ++i)
    pads[axes[i % axes.size()] + (i < axes.size() ? 0 : rank)] = given[i];
  return pads;
}

void infer_pad(Site& site) {
  const Dims pads = pads_of(site);
  Dims shape = site.shape(0);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] + pads[axis] + pads[shape.size() + axis];
  site.set(0, site.dtype(0), shape);
}

// Positions `begin` onwards of the axis, as the mode continues it past its ends.
Value margin(const Value& x, int64_t axis, int64_t begin, int64_t count, PadMode mode,
             const Value& constant) {
  const int64_t size = x.shape[axis];
  Shape shape = x.shape;
  shape[axis] = count;
  if (mode == kConstant || count == 0) return expanded(constant, shape);
  if (size == 0) fail("an empty axis can be padded only with a constant");
  x.builder().checked_nbytes(DType::int64, {count});
  const int64_t period = mode == kWrap ? size : std::max<int64_t>(2 * size - 2, 1);
  std::vector<int64_t> positions(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t phase = ((begin + i) % period + period) % period;
    positions[i] = mode == kEdge  ? std::clamp<int64_t>(begin, 0, size - 1)
                   : phase < size ? phase
                                  : period - phase;
  }
  return taken(x, axis, x.builder().vector(positions));
}

Values lower_pad(Lowering& site) {
  const auto mode = static_cast<PadMode>(site.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  const Dims pads = pads_of(site);
  Value x = site[0];
  if (site[2] && site[2].numel() > 1) fail("the constant has ", site[2].numel(), " values, expected 1");
  const Value constant =
      site[2] && site[2].numel() == 1 ? cast_to(reshaped(site[2], {}), x.dtype) : like(x, 0);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = pads[axis].number();
    const int64_t after = pads[x.rank() + axis].number();
    const int64_t kept = (min(before, Dim(0)) + min(after, Dim(0)) + x.shape[axis]).number();
    if (kept < 0 && mode == kConstant) return {expanded(constant, site.output_shape())};
    if (kept < 0) fail("it crops more than axis ", axis, " has");
    x = sliced(x, axis, std::max<int64_t>(-before, 0), kept);
    if (before <= 0 && after <= 0) continue;
    x = concatenated({margin(x, axis, -before, std::max<int64_t>(before, 0), mode, constant), x,
                      margin(x, axis, x.shape[axis], std::max<int64_t>(after, 0), mode, constant)},
                     axis);
  }
  return {x};
}

Values pad_gradient(const Backprop& back) {
  back.site.choice("mode", {"constant"});
  const Dims pads = pads_of(back.site);
  if (std::ranges::any_of(pads, [](const Dim& pad) { return pad.number() < 0; }))
    fail("there is no gradient for cropping; use Slice");
  Value dx = back.dy[0];
  for (int64_t axis = 0; axis < dx.rank(); ++axis)
    dx = sliced(dx, axis, pads[axis].number(), back[0].shape[axis]);
  return {dx};
}

constexpr Op kPad[] = {Op{"Pad", {2, 4}, infer_pad, lower_pad, "mode"}.with(pad_gradient)};

}  // namespace

Ops pad_ops() { return kPad; }

}  // namespace rondel::ops
