// The Reduce ops, and the global pools, which reduce the spatial axes.
#include "ops/common.h"

namespace rondel::ops {
namespace {

Axes reduced_axes(InferenceContext& context) {
  if (context.node.op.starts_with("Global")) {
    context.need_at_least(context.rank(0), 2, "the rank");
    return axes_from(2, context.rank(0));
  }
  const Axes axes = context.has(1) ? distinct_axes(context.integers(1), context.rank(0)) : Axes();
  return axes.empty() && context.integer("noop_with_empty_axes", 0) == 0 ? first_axes(context.rank(0)) : axes;
}

void infer_reduce(InferenceContext& context) {
  const Axes axes = reduced_axes(context);
  Dims shape = context.shape(0);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    context.integer("keepdims", 1) != 0 ? void(shape[*axis] = 1) : void(shape.erase(shape.begin() + *axis));
  context.set(0, context.dtype(0), shape);
}

template <Function F>
Value reduced_by(const Value& x, const Axes& axes) {
  return reduced(F, x, axes);
}

Value sum_of_squares(const Value& x, const Axes& axes) { return reduced(Function::add, x * x, axes); }

Value euclidean_norm(const Value& x, const Axes& axes) {
  const Value real = is_floating(x.dtype) ? widened(x) : cast_to(x, DType::float64);
  return cast_to(map(Function::square_root, {sum_of_squares(real, axes)}), x.dtype);
}

Value sum_of_sizes(const Value& x, const Axes& axes) {
  return reduced(Function::add, map(Function::absolute, {x}), axes);
}

Value log_of_sum(const Value& x, const Axes& axes) {
  const Value real = is_floating(x.dtype) ? x : cast_to(x, DType::float64);
  return cast_to(map(Function::log, {reduced(Function::add, real, axes)}), x.dtype);
}

// The largest term is taken out first, so that nothing overflows, unless it is infinite.
Value log_of_sum_of_exps(const Value& x, const Axes& axes) {
  const Value real = is_floating(x.dtype) ? x : cast_to(x, DType::float64);
  const Value largest = reduced(Function::maximum, real, axes);
  const Value shift = where(is_less(map(Function::absolute, {largest}), like(real, math::kInfinity<double>)),
                            largest, like(real, 0));
  return cast_to(log_of_sum(map(Function::exp, {real - shift}), axes) + shift, x.dtype);
}

// `Share` gives each term's share of the gradient, or an absent value for all of it.
template <Value (*Share)(const Value& x, const Value& y, const Axes& axes)>
Values reduce_gradient(const Backprop& back) {
  const Axes axes = reduced_axes(back.context);
  Sizes kept = back[0].shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  const Value dy = reshaped(back.dy[0], kept);
  const Value share = Share(back[0], reshaped(back.y[0], kept), axes);
  return {expanded(share ? dy * share : dy, back[0].shape)};
}

Value whole_share(const Value& /*x*/, const Value& /*y*/, const Axes& /*axes*/) { return {}; }
Value softmax_share(const Value& x, const Value& y, const Axes& /*axes*/) {
  return map(Function::exp, {x - y});
}
Value even_share(const Value& x, const Value& /*y*/, const Axes& axes) {
  const Value count = size_scalar(x.builder(), product_of(picked(x.shape, axes)), DType::float64);
  return cast_to(like(count, 1) / count, x.dtype);
}
Value norm_share(const Value& x, const Value& y, const Axes& /*axes*/) { return where(y, x / y, y); }
Value square_share(const Value& x, const Value& /*y*/, const Axes& /*axes*/) { return x + x; }

Value extreme_share(const Value& x, const Value& y, const Axes& axes) {
  const Value ties = map(Function::equal, {x, y});
  return ties / reduced(Function::add, ties, axes);
}

// The product of the other terms, also where some are zero.
Value product_share(const Value& x, const Value& /*y*/, const Axes& axes) {
  const Value is_zero = map(Function::equal, {x, like(x, 0)});
  const Value others = reduced(Function::multiply, x + is_zero, axes) / (x + is_zero);
  return where(reduced(Function::add, is_zero, axes) - is_zero, like(x, 0), others);
}

AxisEffect reduce_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const Axes axes = reduced_axes(context);
  const int64_t dropped =
      context.integer("keepdims", 1) != 0 ? 0 : std::ranges::lower_bound(axes, place.axis) - axes.begin();
  return apart_if(input == 0 && !std::ranges::binary_search(axes, place.axis),
                  place.moved_to(place.axis - dropped));
}

template <Value (*Reduce)(const Value&, const Axes&)>
constexpr Op reduction(std::string_view name, int64_t inputs = 2) {
  const auto lower = [](LoweringContext& context) -> Values {
    return {reshaped(Reduce(context[0], reduced_axes(context)), context.output_shape())};
  };
  return {.name = name,
          .inputs = {1, inputs},
          .infer = infer_reduce,
          .lower = lower,
          .along = reduce_along,
          .attributes = inputs == 2 ? "keepdims noop_with_empty_axes" : ""};
}

constexpr Op kReduce[] = {
    reduction<reduced_by<Function::add>>("ReduceSum").with_gradient(reduce_gradient<whole_share>),
    reduction<reduced_by<Function::multiply>>("ReduceProd").with_gradient(reduce_gradient<product_share>),
    reduction<reduced_by<Function::maximum>>("ReduceMax").with_gradient(reduce_gradient<extreme_share>),
    reduction<reduced_by<Function::minimum>>("ReduceMin").with_gradient(reduce_gradient<extreme_share>),
    reduction<mean>("ReduceMean").with_gradient(reduce_gradient<even_share>),
    reduction<euclidean_norm>("ReduceL2").with_gradient(reduce_gradient<norm_share>),
    reduction<sum_of_squares>("ReduceSumSquare").with_gradient(reduce_gradient<square_share>),
    reduction<sum_of_sizes>("ReduceL1"),
    reduction<log_of_sum>("ReduceLogSum"),
    reduction<log_of_sum_of_exps>("ReduceLogSumExp").with_gradient(reduce_gradient<softmax_share>),
    reduction<mean>("GlobalAveragePool", 1),
    reduction<reduced_by<Function::maximum>>("GlobalMaxPool", 1)};

}  // namespace

Ops reduce_ops() { return kReduce; }

}  // namespace rondel::ops
