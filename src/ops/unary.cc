// Elementwise functions of one input, and Clip.
#include <numbers>

#include "ops/common.h"

namespace rondel::ops {
namespace {

template <Function F>
Values lower_function(LoweringContext& context) {
  return {map(F, {context[0]})};
}

float real(const InferenceContext& context, std::string_view name, double otherwise) {
  return static_cast<float>(context.real(name, otherwise));
}
float elu_alpha(const InferenceContext& context) { return real(context, "alpha", 1); }
Value leak(const LoweringContext& context) { return like(context[0], context.real("alpha", 0.01)); }
float hard_slope(const InferenceContext& context) {
  return real(context, "alpha", 1.0 / (context.node.op == "HardSwish" ? 6 : 5));
}

template <Function F>
Values lower_hard(LoweringContext& context) {
  return {map(F, {context[0]}, hard_slope(context), real(context, "beta", 0.5))};
}

Values lower_elu(LoweringContext& context) { return {map(Function::elu, {context[0]}, elu_alpha(context))}; }
Values lower_leaky(LoweringContext& context) { return {map(Function::leaky, {context[0], leak(context)})}; }
Values lower_not(LoweringContext& context) {
  const Value x = context[0].buffer->as_floats != nullptr ? cast_to(context[0], DType::float32) : context[0];
  const Value is_zero = map(Function::equal, {x, like(x, 0)});
  return {x.dtype == context.dtype(0) ? is_zero : as_bools(is_zero)};
}
Values lower_reciprocal(LoweringContext& context) { return {like(context[0], 1) / context[0]}; }

Value erf_slope(const Value& x) {
  return map(Function::exp, {map(Function::negate, {x * x})}) * like(x, 2 * std::numbers::inv_sqrtpi);
}
Value tanh_slope(const Value& y) { return like(y, 1) - y * y; }

// x * (1 + odd) / 2, where `odd` is the erf of a line or the tanh of a cubic.
struct Gelu {
  Value odd;
  Value odd_slope;

  Gelu(const InferenceContext& context, const Value& x) {
    if (context.choice("approximate", {"none", "tanh"}) == 0) {
      const Value scale = like(x, std::numbers::sqrt2 / 2);
      odd = map(Function::erf, {x * scale});
      odd_slope = erf_slope(x * scale) * scale;
      return;
    }
    constexpr double cubic = 0.044715;
    const Value scale = like(x, std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    odd = map(Function::tanh, {(x + x * x * x * like(x, cubic)) * scale});
    odd_slope = tanh_slope(odd) * scale * (like(x, 1) + x * x * like(x, 3 * cubic));
  }

  Value gate() const { return map(Function::affine, {odd}, 0.5F, 0.5F); }
};

Values lower_gelu(LoweringContext& context) { return {context[0] * Gelu(context, context[0]).gate()}; }

void infer_clip(InferenceContext& context) {
  need_one_value(context, 1);
  need_one_value(context, 2);
  infer_as_input(context);
}

Values lower_clip(LoweringContext& context) {
  Value x = context[0];
  const bool is_finite = context.integer("finite", 0) != 0 && is_floating(x.dtype);
  const auto is_constant = [&](size_t bound) { return !context.has(bound) || context[bound].is_constant(); };
  if (x.dtype == DType::float32 && is_constant(1) && is_constant(2)) {
    const auto bound = [&](size_t input, float otherwise) {
      return context.has(input) ? static_cast<float>(context.reals(input)[0]) : otherwise;
    };
    const float most = is_finite ? std::numeric_limits<float>::max() : math::kInfinity<float>;
    return {map(Function::clamp, {x}, bound(1, -most), bound(2, most))};
  }
  for (const size_t k : {1, 2}) {
    if (!context.has(k) && !is_finite) continue;
    const double most =
        x.dtype == DType::float64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    const Value bound =
        context.has(k) ? cast_to(reshaped(context[k], {}), x.dtype) : like(x, k == 1 ? -most : most);
    x = map(k == 1 ? Function::maximum : Function::minimum, {x, bound});
  }
  return {x};
}

Value gelu_slope(const InferenceContext& context, const Value& x) {
  const Gelu gelu(context, x);
  return gelu.gate() + x * gelu.odd_slope * like(x, 0.5);
}

Value hard_sigmoid_slope(const InferenceContext& context, const Value& y) {
  return is_less(like(y, 0), y) * is_less(y, like(y, 1)) * like(y, hard_slope(context));
}

Value hard_swish_slope(LoweringContext& context) {
  const Value gate = lower_hard<Function::hard_sigmoid>(context)[0];
  return gate + context[0] * hard_sigmoid_slope(context, gate);
}

constexpr Op kUnary[] = {
    unary("Abs", lower_function<Function::absolute>, RONDEL_SLOPE(map(Function::sign, {x}))),
    unary("Atan", lower_function<Function::atan>, RONDEL_SLOPE(one / (one + x * x))),
    unary("Ceil", lower_function<Function::ceil>, RONDEL_SLOPE(zero)),
    unary("Cos", lower_function<Function::cos>, RONDEL_SLOPE(zero - map(Function::sin, {x}))),
    unary("Erf", lower_function<Function::erf>, RONDEL_SLOPE(erf_slope(x))),
    unary("Exp", lower_function<Function::exp>, RONDEL_SLOPE(y)),
    unary("Floor", lower_function<Function::floor>, RONDEL_SLOPE(zero)),
    unary("Log", lower_function<Function::log>, RONDEL_SLOPE(one / x)),
    unary("Neg", lower_function<Function::negate>,
          [](const Backprop& back) -> Values { return {map(Function::negate, {back.dy[0]})}; }),
    unary("Relu", lower_function<Function::relu>, RONDEL_SLOPE(is_less(zero, y))),
    unary("Round", lower_function<Function::round>, RONDEL_SLOPE(zero)),
    unary("Sigmoid", lower_function<Function::sigmoid>, RONDEL_SLOPE(y*(one - y))),
    unary("Sign", lower_function<Function::sign>, RONDEL_SLOPE(zero)),
    unary("Sin", lower_function<Function::sin>, RONDEL_SLOPE(map(Function::cos, {x}))),
    unary("Softplus", lower_function<Function::softplus>, RONDEL_SLOPE(map(Function::sigmoid, {x}))),
    unary("Sqrt", lower_function<Function::square_root>, RONDEL_SLOPE(one / (y + y))),
    unary("Tanh", lower_function<Function::tanh>, RONDEL_SLOPE(tanh_slope(y))),
    unary("Gelu", lower_gelu, RONDEL_SLOPE(gelu_slope(back.context, x)), "approximate"),
    unary("Not", lower_not, nullptr),
    unary("Reciprocal", lower_reciprocal, RONDEL_SLOPE(zero - y * y)),
    unary("Elu", lower_elu, RONDEL_SLOPE(where(is_less(zero, x), one, y + like(x, elu_alpha(back.context)))),
          "alpha"),
    unary("LeakyRelu", lower_leaky, RONDEL_SLOPE(where(is_less(zero, x), one, leak(back.context))), "alpha"),
    unary("HardSigmoid", lower_hard<Function::hard_sigmoid>,
          RONDEL_SLOPE(hard_sigmoid_slope(back.context, y)), "alpha beta"),
    unary("HardSwish", lower_hard<Function::hard_swish>, RONDEL_SLOPE(hard_swish_slope(back.context))),
    {.name = "Clip",
     .inputs = {1, 3},
     .infer = infer_clip,
     .lower = lower_clip,
     .along = along_elements,
     .attributes = "finite",
     .gradient = RONDEL_SLOPE(map(Function::equal, {x, y}))},
};

}  // namespace

Ops unary_ops() { return kUnary; }

}  // namespace rondel::ops
