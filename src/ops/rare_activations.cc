// The rarer activations, and the tests for NaN and infinity, each as a few elementwise maps.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// An attribute as a scalar of the input's dtype.
Value parameter(const LoweringContext& context, std::string_view name, double otherwise) {
  return like(context[0], context.real(name, otherwise));
}

Values lower_selu(LoweringContext& context) {
  const Value& x = context[0];
  const Value below = exp_less_one(x) * parameter(context, "alpha", 1.67326319217681884765625);
  return {where(is_less(like(x, 0), x), x, below) * parameter(context, "gamma", 1.05070102214813232421875)};
}

Values lower_celu(LoweringContext& context) {
  const Value& x = context[0];
  const Value alpha = parameter(context, "alpha", 1);
  return {where(is_less(like(x, 0), x), x, exp_less_one(x / alpha) * alpha)};
}

Values lower_softsign(LoweringContext& context) {
  return {context[0] / (map(Function::absolute, {context[0]}) + like(context[0], 1))};
}

Values lower_thresholded_relu(LoweringContext& context) {
  return {where(is_less(parameter(context, "alpha", 1), context[0]), context[0], like(context[0], 0))};
}

Values lower_mish(LoweringContext& context) {
  return {context[0] * map(Function::tanh, {map(Function::softplus, {context[0]})})};
}

Values lower_swish(LoweringContext& context) {
  return {context[0] * map(Function::sigmoid, {context[0] * parameter(context, "alpha", 1)})};
}

Values lower_shrink(LoweringContext& context) {
  const Value x = is_floating(context.dtype(0)) ? context[0] : cast_to(context[0], DType::float64);
  const Value shrunk = x - map(Function::sign, {x}) * like(x, context.real("bias", 0));
  const Value is_outside = is_less(like(x, context.real("lambd", 0.5)), map(Function::absolute, {x}));
  return {cast_to(where(is_outside, shrunk, like(x, 0)), context.dtype(0))};
}

Values lower_is_nan(LoweringContext& context) {
  const Value& x = context[0];
  return {cast_to(like(x, 1) - map(Function::equal, {x, x}), DType::bool_)};
}

Values lower_is_inf(LoweringContext& context) {
  const auto equals = [&](const char* attribute, double infinity) {
    return map(
        Function::equal,
        {context[0], like(context[0], context.integer(attribute, 1) != 0 ? infinity : math::kNan<double>)});
  };
  return {cast_to(equals("detect_positive", math::kInfinity<double>) +
                      equals("detect_negative", -math::kInfinity<double>),
                  DType::bool_)};
}

constexpr Op predicate(std::string_view name, Values (*lower)(LoweringContext&),
                       std::string_view attributes = {}) {
  Op op = unary(name, lower, nullptr, attributes);
  op.infer = [](InferenceContext& context) {
    if (!is_floating(context.dtype(0)))
      fail("the input is ", to_string(context.dtype(0)), ", expected floats");
    context.set(0, DType::bool_, context.shape(0));
  };
  return op;
}

constexpr Op kActivationOps[] = {unary("Celu", lower_celu, nullptr, "alpha"),
                                 unary("Mish", lower_mish),
                                 unary("Selu", lower_selu, nullptr, "alpha gamma"),
                                 unary("Shrink", lower_shrink, nullptr, "bias lambd"),
                                 unary("Softsign", lower_softsign),
                                 unary("Swish", lower_swish, nullptr, "alpha"),
                                 unary("ThresholdedRelu", lower_thresholded_relu, nullptr, "alpha"),
                                 predicate("IsInf", lower_is_inf, "detect_negative detect_positive"),
                                 predicate("IsNaN", lower_is_nan)};

}  // namespace

Ops rare_activations_ops() { return kActivationOps; }

}  // namespace rondel::ops
