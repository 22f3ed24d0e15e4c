// Functions of two or more values, which are broadcast.
#include <cmath>

#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_broadcast(InferenceContext& context, DType dtype) {
  Dims shape;
  for (size_t i = 0; i < context.inputs.size(); ++i) shape = context.broadcast(shape, context.shape(i));
  context.set(0, dtype, shape);
}

template <bool Compares>
void infer_binary(InferenceContext& context) {
  for (size_t i = 1; i < context.inputs.size(); ++i) context.need_one_dtype({0, i});
  infer_broadcast(context, Compares ? DType::bool_ : context.dtype(0));
}

template <Function F>
Values lower_chain(LoweringContext& context) {
  Value result = context[0];
  for (size_t i = 1; i < context.given.size(); ++i) result = map(F, {result, context[i]});
  return {result};
}

template <Function F, bool Swaps>
Values lower_comparison(LoweringContext& context) {
  return {as_bools(map(F, {widened(context[Swaps ? 1 : 0]), widened(context[Swaps ? 0 : 1])}))};
}

template <Function F>
Values lower_logic(LoweringContext& context) {
  if (std::ranges::none_of(context.given, [](const Value& x) { return x.buffer->as_floats != nullptr; }))
    return lower_chain<F>(context);
  return {as_bools(map(F, {cast_to(context[0], DType::float32), cast_to(context[1], DType::float32)}))};
}

// x to a power. Common constant powers need no logarithm.
Value raised(const Value& x, const Value& exponent) {
  if (exponent.is_constant() && exponent.numel() == 1) {
    const double power = numbers_in<double>(x.builder().known(exponent))[0];
    if (power == 1) return x;
    if (power == 2) return x * x;
    if (power == 3) return x * x * x;
    if (power == 0.5) return map(Function::square_root, {x});
  }
  return cast_to(map(Function::power, {widened(x), cast_to(exponent, working_type(x.dtype))}), x.dtype);
}

Values lower_pow(LoweringContext& context) {
  const Value& x = context[0];
  if (is_floating(x.dtype)) return {raised(expanded(x, context.output_shape()), context[1])};
  if (!is_floating(context.dtype(1)))
    return {cast_to(map(Function::power, {widened(x), cast_to(context[1], working_type(x.dtype))}), x.dtype)};
  // Nudged away from zero, so that a result just short of a whole number is not truncated to the one below.
  const Value power = map(Function::power, {cast_to(x, DType::float64), cast_to(context[1], DType::float64)});
  return {cast_to(power * like(power, 1 + 0x1p-44), x.dtype)};
}

// Equal on symbolic sizes. Exporters only compare sizes with negative numbers, which a size never equals.
Dim sizes_equal(const Dim& a, const Dim& b) {
  const auto is_negative = [](const Dim& size) { return size.is_number() && size.number() < 0; };
  if (a == b) return 1;
  return (a.is_number() && b.is_number()) || is_negative(a) || is_negative(b) ? 0 : Dim::unknown();
}

Dim sizes_divided(const Dim& a, const Dim& b) {
  const auto is_positive = [](const Dim& size) { return !size.is_number() || size.number() > 0; };
  return is_positive(a) && is_positive(b) ? a / b : Dim::unknown();
}

// Mod by a positive number. With `fmod` it differs for a negative size, which exporters do not write.
Dim sizes_modulo(const Dim& a, const Dim& b) {
  return b.is_number() && b.number() > 0 ? a - a / b * b : Dim::unknown();
}

Values sum_gradient(const Backprop& back) { return Values(back.context.given.size(), back.dy[0]); }
Values difference_gradient(const Backprop& back) { return {back.dy[0], map(Function::negate, {back.dy[0]})}; }
Values product_gradient(const Backprop& back) { return {back.dy[0] * back[1], back.dy[0] * back[0]}; }

Values quotient_gradient(const Backprop& back) {
  const Value first = back.dy[0] / back[1];
  return {first, map(Function::negate, {first * back.y[0]})};
}

// The gradient of Max and Min. Inputs that tie share it equally.
Values extreme_gradient(const Backprop& back) {
  if (back.context.given.size() == 2) {
    const Value first = map(Function::equal, {back[0], back.y[0]});
    const Value second = map(Function::equal, {back[1], back.y[0]});
    const Value share = back.dy[0] * map(Function::affine, {first - second}, 0.5F, 0.5F);
    return {share, back.dy[0] - share};
  }
  Values shares;
  Value ties = like(back.y[0], 0);
  for (const Value& x : back.context.given)
    ties = ties + shares.emplace_back(map(Function::equal, {x, back.y[0]}));
  for (Value& share : shares) share = share * back.dy[0] / ties;
  return shares;
}

Values power_gradient(const Backprop& back) {
  const Value exponent = cast_to(back[1], back[0].dtype);
  const Value one = like(exponent, 1);
  // x^(exponent - 1). As in PyTorch, a base of 0 gives no NaN: not for the power 0, nor in the exponent's
  // gradient.
  const Value lowered = where(exponent, exponent - one, one);
  const Value at_zero = map(Function::power, {like(one, 0), lowered});
  const Value slope =
      exponent.is_constant() ? raised(back[0], lowered) : where(back[0], back.y[0] / back[0], at_zero);
  return {back.dy[0] * exponent * slope,
          back.dy[0] * back.y[0] * map(Function::log, {where(back[0], back[0], one)})};
}

Values remainder_gradient(const Backprop& back) {
  return {back.dy[0], back.dy[0] * map(Function::round, {(back.y[0] - back[0]) / back[1]})};
}

Values prelu_gradient(const Backprop& back) {
  const Value is_positive = is_less(like(back[0], 0), back[0]);
  return {where(is_positive, back.dy[0], back.dy[0] * back[1]),
          where(is_positive, like(back[0], 0), back.dy[0] * back[0])};
}

Values where_gradient(const Backprop& back) {
  const Value zero = like(back.dy[0], 0);
  return {{}, where(back[0], back.dy[0], zero), where(back[0], zero, back.dy[0])};
}

constexpr Op arithmetic(std::string_view name, Values (*lower)(LoweringContext&),
                        Dim (*on_sizes)(const Dim&, const Dim&) = nullptr, Interval inputs = {2, 2}) {
  return {.name = name,
          .inputs = inputs,
          .infer = infer_binary<false>,
          .lower = lower,
          .along = along_elements,
          .on_sizes = on_sizes};
}

constexpr Op kBinary[] = {
    arithmetic("Add", lower_chain<Function::add>, [](const Dim& a, const Dim& b) { return a + b; })
        .with_gradient(sum_gradient),
    arithmetic("Sub", lower_chain<Function::subtract>, [](const Dim& a, const Dim& b) { return a - b; })
        .with_gradient(difference_gradient),
    arithmetic("Mul", lower_chain<Function::multiply>, [](const Dim& a, const Dim& b) { return a * b; })
        .with_gradient(product_gradient),
    arithmetic("Div", lower_chain<Function::divide>, sizes_divided).with_gradient(quotient_gradient),
    arithmetic("Max", lower_chain<Function::maximum>, [](const Dim& a, const Dim& b) { return max(a, b); },
               {1, kAnyNumber})
        .with_gradient(extreme_gradient),
    arithmetic("Min", lower_chain<Function::minimum>, [](const Dim& a, const Dim& b) { return min(a, b); },
               {1, kAnyNumber})
        .with_gradient(extreme_gradient),
    arithmetic("Sum", lower_chain<Function::add>, nullptr, {1, kAnyNumber}).with_gradient(sum_gradient),
    arithmetic("Mean",
               [](LoweringContext& context) -> Values {
                 return {lower_chain<Function::add>(context)[0] /
                         size_like(context[0], std::ssize(context.given))};
               },
               nullptr, {1, kAnyNumber}),
    arithmetic("And", lower_logic<Function::minimum>),
    arithmetic("Or", lower_logic<Function::maximum>),
    arithmetic("Xor", lower_chain<Function::subtract>),
    arithmetic("PRelu", lower_chain<Function::leaky>).with_gradient(prelu_gradient),
    {.name = "Mod",
     .inputs = {2, 2},
     .infer = infer_binary<false>,
     .lower =
         [](LoweringContext& context) {
           return context.integer("fmod", 0) == 0 ? lower_chain<Function::modulo>(context)
                                                  : lower_chain<Function::remainder>(context);
         },
     .along = along_elements,
     .attributes = "fmod",
     .on_sizes = sizes_modulo,
     .gradient = remainder_gradient},
    {.name = "Pow",
     .inputs = {2, 2},
     .infer = [](InferenceContext& context) { infer_broadcast(context, context.dtype(0)); },
     .lower = lower_pow,
     .along = along_elements,
     .gradient = power_gradient},
    {.name = "Equal",
     .inputs = {2, 2},
     .infer = infer_binary<true>,
     .lower = lower_comparison<Function::equal, false>,
     .along = along_elements,
     .on_sizes = sizes_equal},
    {.name = "Less",
     .inputs = {2, 2},
     .infer = infer_binary<true>,
     .lower = lower_comparison<Function::less, false>,
     .along = along_elements},
    {.name = "LessOrEqual",
     .inputs = {2, 2},
     .infer = infer_binary<true>,
     .lower = lower_comparison<Function::less_or_equal, false>,
     .along = along_elements},
    {.name = "Greater",
     .inputs = {2, 2},
     .infer = infer_binary<true>,
     .lower = lower_comparison<Function::less, true>,
     .along = along_elements},
    {.name = "GreaterOrEqual",
     .inputs = {2, 2},
     .infer = infer_binary<true>,
     .lower = lower_comparison<Function::less_or_equal, true>,
     .along = along_elements},
    {.name = "Where",
     .inputs = {3, 3},
     .infer =
         [](InferenceContext& context) {
           context.need_one_dtype({1, 2});
           infer_broadcast(context, context.dtype(1));
         },
     .lower = [](LoweringContext& context) -> Values { return {where(context[0], context[1], context[2])}; },
     .along = along_elements,
     .moves = 0b110,
     .gradient = where_gradient},
};

}  // namespace

Ops binary_ops() { return kBinary; }

}  // namespace rondel::ops
