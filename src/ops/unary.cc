// Functions of one value at a time.
#include <numbers>

#include "ops/common.h"

namespace rondel::ops {
namespace {

template <Function F>
Values lower_function(Lowering& site) {
  return {map(F, {site[0]})};
}

Value hard_sigmoid(Function function, const Value& x, double alpha, double beta) {
  return map(function, {x}, static_cast<float>(alpha), static_cast<float>(beta));
}

Values lower_gelu(Lowering& site) {
  const Value x = widened(site[0]);
  const Value odd = site.choice("approximate", {"none", "tanh"}) == 0
                        ? map(Function::erf, {x * like(x, std::numbers::sqrt2 / 2)})
                        : map(Function::tanh, {(x + x * x * x * like(x, 0.044715)) *
                                               like(x, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
  return {cast_to(x * map(Function::affine, {odd}, 0.5F, 0.5F), site.dtype(0))};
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

constexpr Op unary(std::string_view name, Values (*lower)(Lowering&), std::string_view attributes = {}) {
  return {name, {1, 1}, infer_as_input, lower, attributes};
}

constexpr Op kUnary[] = {
    unary("Abs", lower_function<Function::absolute>),
    unary("Ceil", lower_function<Function::ceil>),
    unary("Cos", lower_function<Function::cos>),
    unary("Erf", lower_function<Function::erf>),
    unary("Exp", lower_function<Function::exp>),
    unary("Floor", lower_function<Function::floor>),
    unary("Log", lower_function<Function::log>),
    unary("Neg", lower_function<Function::negate>),
    unary("Relu", lower_function<Function::relu>),
    unary("Round", lower_function<Function::round>),
    unary("Sigmoid", lower_function<Function::sigmoid>),
    unary("Sign", lower_function<Function::sign>),
    unary("Sin", lower_function<Function::sin>),
    unary("Softplus", lower_function<Function::softplus>),
    unary("Sqrt", lower_function<Function::square_root>),
    unary("Tanh", lower_function<Function::tanh>),
    unary("Gelu", lower_gelu, "approximate"),
    unary("Not",
          [](Lowering& site) -> Values {
            return {map(Function::equal, {site[0], like(site[0], 0)})};
          }),
    unary("Reciprocal", [](Lowering& site) -> Values { return {like(site[0], 1) / site[0]}; }),
    unary(
        "Elu",
        [](Lowering& site) -> Values {
          return {map(Function::elu, {site[0]}, static_cast<float>(site.real("alpha", 1)))};
        },
        "alpha"),
    unary(
        "LeakyRelu",
        [](Lowering& site) -> Values {
          return {map(Function::leaky, {site[0], like(site[0], site.real("alpha", 0.01))})};
        },
        "alpha"),
    unary(
        "HardSigmoid",
        [](Lowering& site) -> Values {
          return {
              hard_sigmoid(Function::hard_sigmoid, site[0], site.real("alpha", 0.2), site.real("beta", 0.5))};
        },
        "alpha beta"),
    unary(
        "HardSwish",
        [](Lowering& site) -> Values { return {hard_sigmoid(Function::hard_swish, site[0], 1.0 / 6, 0.5)}; }),
    {"Clip", {1, 3}, infer_clip, lower_clip},
};

}  // namespace

Ops unary_ops() { return kUnary; }

}  // namespace rondel::ops
