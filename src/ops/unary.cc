// Functions of one value at a time.
#include <numbers>

#include "ops/common.h"

namespace rondel::ops {
namespace {

template <Function F>
Values lower_function(Lowering& site) {
  return {map(F, {site[0]})};
}

float real(const Site& site, std::string_view name, double otherwise) {
  return static_cast<float>(site.real(name, otherwise));
}
float elu_alpha(const Site& site) { return real(site, "alpha", 1); }
Value leak(const Lowering& site) { return like(site[0], site.real("alpha", 0.01)); }
float hard_slope(const Site& site) {
  return real(site, "alpha", 1.0 / (site.node.op == "HardSwish" ? 6 : 5));
}

template <Function F>
Values lower_hard(Lowering& site) {
  return {map(F, {site[0]}, hard_slope(site), real(site, "beta", 0.5))};
}

Values lower_elu(Lowering& site) { return {map(Function::elu, {site[0]}, elu_alpha(site))}; }
Values lower_leaky(Lowering& site) { return {map(Function::leaky, {site[0], leak(site)})}; }
Values lower_not(Lowering& site) { return {map(Function::equal, {site[0], like(site[0], 0)})}; }
Values lower_reciprocal(Lowering& site) { return {like(site[0], 1) / site[0]}; }

Value erf_slope(const Value& x) {
  return map(Function::exp, {map(Function::negate, {x * x})}) * like(x, 2 * std::numbers::inv_sqrtpi);
}
Value tanh_slope(const Value& y) { return like(y, 1) - y * y; }

// x * (1 + odd) / 2, where `odd` is the erf of a line or the tanh of a cubic.
struct Gelu {
  Value odd;
  Value odd_slope;

  Gelu(const Site& site, const Value& x) {
    if (site.choice("approximate", {"none", "tanh"}) == 0) {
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

Values lower_gelu(Lowering& site) {
  const Value x = widened(site[0]);
  return {cast_to(x * Gelu(site, x).gate(), site.dtype(0))};
}

void infer_clip(Site& site) {
  need_one_value(site, 1);
  need_one_value(site, 2);
  infer_as_input(site);
}

Values lower_clip(Lowering& site) {
  Value x = site[0];
  const auto is_constant = [&](size_t bound) { return !site.has(bound) || site[bound].is_constant(); };
  if (x.dtype == DType::float32 && is_constant(1) && is_constant(2)) {
    const auto bound = [&](size_t input, float otherwise) {
      return site.has(input) ? static_cast<float>(site.reals(input)[0]) : otherwise;
    };
    return {map(Function::clamp, {x}, bound(1, -math::kInfinity<float>), bound(2, math::kInfinity<float>))};
  }
  for (const size_t k : {1, 2}) {
    if (site.has(k))
      x = map(k == 1 ? Function::maximum : Function::minimum, {x, cast_to(reshaped(site[k], {}), x.dtype)});
  }
  return {x};
}

// The rule of an op whose y has this slope against x.
#define RONDEL_SLOPE(formula)                                                                       \
  [](const Backprop& back) -> Values {                                                              \
    [[maybe_unused]] const Value &x = back[0], &y = back.y[0], zero = like(x, 0), one = like(x, 1); \
    return {back.dy[0] * (formula)};                                                                \
  }

Value gelu_slope(const Site& site, const Value& x) {
  const Gelu gelu(site, x);
  return gelu.gate() + x * gelu.odd_slope * like(x, 0.5);
}

Value hard_sigmoid_slope(const Site& site, const Value& y) {
  return is_less(like(y, 0), y) * is_less(y, like(y, 1)) * like(y, hard_slope(site));
}

Value hard_swish_slope(Lowering& site) {
  const Value gate = lower_hard<Function::hard_sigmoid>(site)[0];
  return gate + site[0] * hard_sigmoid_slope(site, gate);
}

constexpr Op unary(std::string_view name, Values (*lower)(Lowering&), GradientRule gradient,
                   std::string_view attributes = {}) {
  return Op{name, {1, 1}, infer_as_input, lower, attributes}.with(gradient);
}

constexpr Op kUnary[] = {
    unary("Abs", lower_function<Function::absolute>, RONDEL_SLOPE(map(Function::sign, {x}))),
    unary("Ceil", lower_function<Function::ceil>, RONDEL_SLOPE(zero)),
    unary("Cos", lower_function<Function::cos>, RONDEL_SLOPE(zero - map(Function::sin, {x}))),
    unary("Erf", lower_function<Function::erf>, RONDEL_SLOPE(erf_slope(x))),
    unary("Exp", lower_function<Function::exp>, RONDEL_SLOPE(y)),
    unary("Floor", lower_function<Function::floor>, RONDEL_SLOPE(zero)),
    unary("Log", lower_function<Function::log>, RONDEL_SLOPE(one / x)),
    unary("Neg", lower_function<Function::negate>, RONDEL_SLOPE(zero - one)),
    unary("Relu", lower_function<Function::relu>, RONDEL_SLOPE(is_less(zero, y))),
    unary("Round", lower_function<Function::round>, RONDEL_SLOPE(zero)),
    unary("Sigmoid", lower_function<Function::sigmoid>, RONDEL_SLOPE(y*(one - y))),
    unary("Sign", lower_function<Function::sign>, RONDEL_SLOPE(zero)),
    unary("Sin", lower_function<Function::sin>, RONDEL_SLOPE(map(Function::cos, {x}))),
    unary("Softplus", lower_function<Function::softplus>, RONDEL_SLOPE(map(Function::sigmoid, {x}))),
    unary("Sqrt", lower_function<Function::square_root>, RONDEL_SLOPE(one / (y + y))),
    unary("Tanh", lower_function<Function::tanh>, RONDEL_SLOPE(tanh_slope(y))),
    unary("Gelu", lower_gelu, RONDEL_SLOPE(gelu_slope(back.site, x)), "approximate"),
    unary("Not", lower_not, nullptr),
    unary("Reciprocal", lower_reciprocal, RONDEL_SLOPE(zero - y * y)),
    unary("Elu", lower_elu, RONDEL_SLOPE(where(is_less(zero, x), one, y + like(x, elu_alpha(back.site)))),
          "alpha"),
    unary("LeakyRelu", lower_leaky, RONDEL_SLOPE(where(is_less(zero, x), one, leak(back.site))), "alpha"),
    unary("HardSigmoid", lower_hard<Function::hard_sigmoid>, RONDEL_SLOPE(hard_sigmoid_slope(back.site, y)),
          "alpha beta"),
    unary("HardSwish", lower_hard<Function::hard_swish>, RONDEL_SLOPE(hard_swish_slope(back.site))),
    Op{"Clip", {1, 3}, infer_clip, lower_clip}.with(RONDEL_SLOPE(map(Function::equal, {x, y}))),
};
#undef RONDEL_SLOPE

}  // namespace

Ops unary_ops() { return kUnary; }

}  // namespace rondel::ops
