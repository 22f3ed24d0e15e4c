// Ops that pick between values by their positions.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// 0, 1, ... along one axis of a value of `shape`.
Value positions_along(Builder& builder, const Sizes& shape, int64_t axis) {
  return along(counting(builder, shape[axis]), axis, std::ssize(shape));
}

// The column less the row, for each element of the last two axes.
Value diagonal_numbers(const Value& x) {
  return positions_along(x.builder(), x.shape, x.rank() - 1) -
         positions_along(x.builder(), x.shape, x.rank() - 2);
}

int64_t one_hot_axis(InferenceContext& context) {
  return checked_axis(context.integer("axis", -1), context.rank(0) + 1);
}

void infer_one_hot(InferenceContext& context) {
  need_one_value(context, 1);
  context.same(product(context.shape(2)), 2, "the number of values and 2");
  const Dim depth = is_floating(context.dtype(1))
                        ? Dim(traced_cast(context.real_codes(1)[0], DType::float64, DType::int64))
                        : context.sizes(1)[0];
  Dims shape = context.shape(0);
  shape.insert(shape.begin() + one_hot_axis(context), depth);
  context.set(0, context.dtype(2), shape);
}

Values lower_one_hot(LoweringContext& context) {
  const int64_t axis = one_hot_axis(context);
  const Sizes shape = context.output_shape();
  const Value given = unsqueezed(cast_to(context[0], DType::int64), axis);
  const Value indices = given + is_less(given, like(given, 0)) * size_like(given, shape[axis]);
  const Value values = reshaped(context[2], {2});
  return {where(map(Function::equal, {indices, positions_along(context.builder, shape, axis)}),
                selected(values, 0, 1), selected(values, 0, 0))};
}

AxisEffect one_hot_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart_if(input == 0, place.moved_to(place.axis + (place.axis >= one_hot_axis(context) ? 1 : 0)));
}

void infer_trilu(InferenceContext& context) {
  context.need_at_least(context.rank(0), 2, "the rank");
  need_one_value(context, 1);
  infer_as_input(context);
}

Values lower_trilu(LoweringContext& context) {
  const Value& x = context[0];
  const Value diagonals = diagonal_numbers(x);
  const Value edge = context[1] ? cast_to(reshaped(context[1], {}), DType::int64) : like(diagonals, 0);
  const Value is_dropped =
      context.integer("upper", 1) != 0 ? is_less(diagonals, edge) : is_less(edge, diagonals);
  return {where(is_dropped, like(x, 0), x)};
}

AxisEffect trilu_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart_if(input == 0 && place.axis < context.rank(0) - 2, place);
}

void infer_eye_like(InferenceContext& context) {
  context.set(0, dtype_attribute(context, "dtype", context.dtype(0)), context.shape(0, 2));
}

Values lower_eye_like(LoweringContext& context) {
  const Value diagonals = diagonal_numbers(context[0]);
  return {cast_to(map(Function::equal, {diagonals, size_like(diagonals, context.integer("k", 0))}),
                  context.outputs[0].dtype)};
}

constexpr Op kMasks[] = {{.name = "EyeLike",
                          .inputs = {1, 1},
                          .infer = infer_eye_like,
                          .lower = lower_eye_like,
                          .along = along_none,
                          .attributes = "dtype k"},
                         {.name = "OneHot",
                          .inputs = {3, 3},
                          .infer = infer_one_hot,
                          .lower = lower_one_hot,
                          .along = one_hot_along,
                          .attributes = "axis"},
                         {.name = "Trilu",
                          .inputs = {1, 2},
                          .infer = infer_trilu,
                          .lower = lower_trilu,
                          .along = trilu_along,
                          .attributes = "upper"}};

}  // namespace

Ops masks_ops() { return kMasks; }

}  // namespace rondel::ops
