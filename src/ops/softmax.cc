// Softmax, LogSoftmax and Hardmax. With `through_last` they cover all the axes from `axis`, as before
// opset 13.
#include "ops/common.h"

namespace rondel::ops {
namespace {

Axes softmax_axes(const InferenceContext& context) {
  const int64_t axis = checked_axis(context.integer("axis", -1), context.rank(0));
  return axes_from(axis, context.integer("through_last", 0) != 0 ? context.rank(0) : axis + 1);
}

template <bool Log>
Values lower_softmax(LoweringContext& context) {
  const Axes axes = softmax_axes(context);
  const Value& x = context[0];
  const Value shifted = x - reduced(Function::maximum, x, axes);
  const Value powers = map(Function::exp, {shifted});
  if (!Log) return {powers / reduced(Function::add, powers, axes)};
  // Each maximum gives exp(0) = 1. The ones are summed apart, so that they do not swamp the small terms.
  const Value ones = map(Function::equal, {shifted, like(x, 0)});
  const Value rest =
      reduced(Function::add, powers - ones, axes) + (reduced(Function::add, ones, axes) - like(x, 1));
  return {shifted - map(Function::log_of_one_plus, {rest})};
}

template <bool Log>
Values softmax_gradient(const Backprop& back) {
  const Value& y = back.y[0];
  const Value& dy = back.dy[0];
  const Value total = reduced(Function::add, Log ? dy : dy * y, softmax_axes(back.context));
  return {Log ? dy - map(Function::exp, {y}) * total : y * (dy - total)};
}

Values lower_hardmax(LoweringContext& context) {
  const Axes axes = softmax_axes(context);
  const Value& x = context[0];
  if (x.numel() == 0) return {x};
  const Value rows = reshaped(x, {x.numel_of(0, axes[0]), x.numel_of(axes[0], axes.back() + 1),
                                  x.numel_of(axes.back() + 1, x.rank())});
  const Value is_first_largest =
      map(Function::equal,
          {top_positions(rows, 1, 1, true), along(counting(context.builder, rows.shape[1]), 1, 3)});
  return {reshaped(cast_to(is_first_largest, x.dtype), x.shape)};
}

AxisEffect softmax_along(InferenceContext& context, size_t /*input*/, const AxisPlace& place) {
  return apart_if(std::ranges::count(softmax_axes(context), place.axis) == 0, place);
}

template <bool Log>
constexpr Op softmax(std::string_view name) {
  return {.name = name,
          .inputs = {1, 1},
          .infer = infer_as_input,
          .lower = lower_softmax<Log>,
          .along = softmax_along,
          .attributes = "axis through_last",
          .gradient = softmax_gradient<Log>};
}

constexpr Op kSoftmax[] = {softmax<false>("Softmax"),
                           softmax<true>("LogSoftmax"),
                           {.name = "Hardmax",
                            .inputs = {1, 1},
                            .infer = infer_as_input,
                            .lower = lower_hardmax,
                            .along = softmax_along,
                            .attributes = "axis through_last"}};

}  // namespace

Ops softmax_ops() { return kSoftmax; }

}  // namespace rondel::ops
