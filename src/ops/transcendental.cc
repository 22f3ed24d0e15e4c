// The inverse and hyperbolic functions, and others that are made from exp, log and atan. Each formula avoids
// the cancellation that the textbook one has near zero, and its overflow far from it.
#include <numbers>

#include "ops/common.h"

namespace rondel::ops {
namespace {

Value root_of(const Value& x) { return map(Function::square_root, {x}); }
Value size_of(const Value& x) { return map(Function::absolute, {x}); }
// `size`, with the sign of x.
Value signed_as(const Value& x, const Value& size) { return map(Function::sign, {x}) * size; }

Value arc_sine(const Value& x) {
  return map(Function::atan, {x / root_of((like(x, 1) - x) * (like(x, 1) + x))});
}

Value arc_cosine(const Value& x) {
  return map(Function::atan, {root_of((like(x, 1) - x) / (like(x, 1) + x))}) * like(x, 2);
}

Value tangent(const Value& x) { return map(Function::sin, {x}) / map(Function::cos, {x}); }

// e^|x| / 2, in two factors so that it is finite whenever the result is.
Value half_growth(const Value& x) {
  const Value root = map(Function::exp, {size_of(x) * like(x, 0.5)});
  return root * like(x, 0.5) * root;
}

Value hyperbolic_cosine(const Value& x) {
  const Value half = half_growth(x);
  return half + like(x, 0.25) / half;
}

Value hyperbolic_sine(const Value& x) { return map(Function::tanh, {x}) * hyperbolic_cosine(x); }

// `near` where x is small enough to square, and else log(2 x), which asinh and acosh then equal.
Value or_log_of_twice(const Value& x, const Value& near) {
  return where(is_less(like(x, 1e9), x), map(Function::log, {x}) + like(x, std::numbers::ln2), near);
}

Value inverse_hyperbolic_sine(const Value& x) {
  const Value size = size_of(x);
  const Value one = like(x, 1);
  return signed_as(x, or_log_of_twice(size, log_of_one_plus(size + x * x / (one + root_of(one + x * x)))));
}

Value inverse_hyperbolic_cosine(const Value& x) {
  const Value excess = x - like(x, 1);
  return or_log_of_twice(x, log_of_one_plus(excess + root_of(excess) * root_of(excess + like(x, 2))));
}

Value inverse_hyperbolic_tangent(const Value& x) {
  const Value size = size_of(x);
  return signed_as(x, log_of_one_plus((size + size) / (like(x, 1) - size)) * like(x, 0.5));
}

template <Value (*Formula)(const Value&)>
constexpr Op function_op(std::string_view name, GradientRule gradient) {
  return unary(
      name, [](LoweringContext& context) -> Values { return {Formula(context[0])}; }, gradient);
}

constexpr Op kTranscendental[] = {
    function_op<arc_cosine>("Acos", RONDEL_SLOPE(zero - one / root_of(one - x * x))),
    function_op<inverse_hyperbolic_cosine>("Acosh", RONDEL_SLOPE(one / root_of(x * x - one))),
    function_op<arc_sine>("Asin", RONDEL_SLOPE(one / root_of(one - x * x))),
    function_op<inverse_hyperbolic_sine>("Asinh", RONDEL_SLOPE(one / root_of(x * x + one))),
    function_op<inverse_hyperbolic_tangent>("Atanh", RONDEL_SLOPE(one / (one - x * x))),
    function_op<hyperbolic_cosine>("Cosh", RONDEL_SLOPE(hyperbolic_sine(x))),
    function_op<exp_less_one>("Expm1", RONDEL_SLOPE(y + one)),
    function_op<log_of_one_plus>("Log1p", RONDEL_SLOPE(one / (one + x))),
    function_op<hyperbolic_sine>("Sinh", RONDEL_SLOPE(hyperbolic_cosine(x))),
    function_op<tangent>("Tan", RONDEL_SLOPE(one + y * y))};

}  // namespace

Value exp_less_one(const Value& x) {
  const Value one = like(x, 1);
  const Value half_tanh = map(Function::tanh, {x * like(x, 0.5)});
  return where(is_less(size_of(x), one), (half_tanh + half_tanh) / (one - half_tanh),
               map(Function::exp, {x}) - one);
}

Value log_of_one_plus(const Value& x) {
  return where(is_less(size_of(x), like(x, 0.5)), map(Function::log_of_one_plus, {x}),
               map(Function::log, {x + like(x, 1)}));
}

Ops transcendental_ops() { return kTranscendental; }

}  // namespace rondel::ops
