// CumSum and CumProd.
#include "ops/common.h"

namespace rondel::ops {
namespace {

int64_t cumulative_axis(InferenceContext& context) {
  return checked_axis(context.integers(1)[0], context.rank(0));
}

template <Function F>
Value running_totals(LoweringContext& context, const Value& terms, bool backwards) {
  const int64_t axis = cumulative_axis(context);
  const auto in_order = [&](const Value& x) { return backwards ? reversed(x, axis) : x; };
  Value x = in_order(terms);
  if (context.integer("exclusive", 0) != 0 && x.numel() > 0) {
    const Value start = expanded(like(x, F == Function::add ? 0 : 1), sliced(x, axis, 0, 1).shape);
    x = concatenated({start, sliced(x, axis, 0, x.shape[axis] - 1)}, axis);
  }
  return in_order(accumulated(F, x, axis));
}

template <Function F>
Values lower_cumulative(LoweringContext& context) {
  return {running_totals<F>(context, context[0], context.integer("reverse", 0) != 0)};
}

Values cumulative_sum_gradient(const Backprop& back) {
  return {running_totals<Function::add>(back.context, back.dy[0], back.context.integer("reverse", 0) == 0)};
}

AxisEffect cumulative_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0 || place.axis != cumulative_axis(context)) return apart_if(input == 0, place);
  return {context.integer("reverse", 0) == 0 ? Reach::earlier : Reach::all, {place}};
}

template <Function F>
constexpr Op cumulative(std::string_view name) {
  const auto infer = [](InferenceContext& context) {
    need_one_value(context, 1);
    infer_as_input(context);
  };
  return {.name = name,
          .inputs = {2, 2},
          .infer = infer,
          .lower = lower_cumulative<F>,
          .along = cumulative_along,
          .attributes = "exclusive reverse"};
}

constexpr Op kCumulative[] = {cumulative<Function::add>("CumSum").with_gradient(cumulative_sum_gradient),
                              cumulative<Function::multiply>("CumProd")};

}  // namespace

Ops cumulative_ops() { return kCumulative; }

}  // namespace rondel::ops
