// Functions of two or more values, which are broadcast.
#include <cmath>

#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_broadcast(Site& site, DType dtype) {
  Dims shape;
  for (size_t i = 0; i < site.inputs.size(); ++i) shape = site.broadcast(shape, site.shape(i));
  site.set(0, dtype, shape);
}

template <bool Compares>
void infer_binary(Site& site) {
  for (size_t i = 1; i < site.inputs.size(); ++i) site.need_one_dtype({0, i});
  infer_broadcast(site, Compares ? DType::bool_ : site.dtype(0));
}

template <Function F>
Values lower_chain(Lowering& site) {
  Value result = site[0];
  for (size_t i = 1; i < site.given.size(); ++i) result = map(F, {result, site[i]});
  return {result};
}

template <Function F, bool Swaps>
Values lower_comparison(Lowering& site) {
  return {cast_to(map(F, {widened(site[Swaps ? 1 : 0]), widened(site[Swaps ? 0 : 1])}), DType::bool_)};
}

Values lower_pow(Lowering& site) {
  const Value& x = site[0];
  if (is_floating(x.dtype) && site[1].is_constant() && site[1].numel() == 1) {
    const double exponent = site.reals(1)[0];
    const Value base = expanded(x, site.output_shape());
    if (exponent == 2) return {base * base};
    if (exponent == 3) return {base * base * base};
    if (exponent == 0.5) return {map(Function::square_root, {base})};
  }
  if (is_floating(x.dtype) || !is_floating(site.dtype(1)))
    return {cast_to(map(Function::power, {widened(x), cast_to(site[1], working_type(x.dtype))}), x.dtype)};
  // A whole result must not come out just short of itself, and then be cut down.
  const Value power = map(Function::power, {cast_to(x, DType::float64), cast_to(site[1], DType::float64)});
  return {cast_to(power * like(power, 1 + 0x1p-44), x.dtype)};
}

// Sizes are not negative, which is all that exporters ask about them.
Dim sizes_equal(const Dim& a, const Dim& b) {
  const auto is_negative = [](const Dim& size) { return size.is_number() && size.number() < 0; };
  if (a == b) return 1;
  return (a.is_number() && b.is_number()) || is_negative(a) || is_negative(b) ? 0 : Dim::unknown();
}

Dim sizes_divided(const Dim& a, const Dim& b) {
  const auto is_positive = [](const Dim& size) { return !size.is_number() || size.number() > 0; };
  return is_positive(a) && is_positive(b) ? a / b : Dim::unknown();
}

Values sum_gradient(const Backprop& back) { return Values(back.site.given.size(), back.dy[0]); }
Values difference_gradient(const Backprop& back) { return {back.dy[0], map(Function::negate, {back.dy[0]})}; }
Values product_gradient(const Backprop& back) { return {back.dy[0] * back[1], back.dy[0] * back[0]}; }

Values quotient_gradient(const Backprop& back) {
  const Value first = back.dy[0] / back[1];
  return {first, map(Function::negate, {first * back.y[0]})};
}

// Those that tie share it.
Values extreme_gradient(const Backprop& back) {
  Values shares;
  Value ties = like(back.y[0], 0);
  for (const Value& x : back.site.given)
    ties = ties + shares.emplace_back(map(Function::equal, {x, back.y[0]}));
  for (Value& share : shares) share = share * back.dy[0] / ties;
  return shares;
}

Values power_gradient(const Backprop& back) {
  const Value exponent = cast_to(back[1], back[0].dtype);
  return {back.dy[0] * exponent * map(Function::power, {back[0], exponent - like(exponent, 1)}),
          back.dy[0] * back.y[0] * map(Function::log, {back[0]})};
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

constexpr Op arithmetic(std::string_view name, Values (*lower)(Lowering&),
                        Dim (*on_sizes)(const Dim&, const Dim&) = nullptr, Range inputs = {2, 2}) {
  return {.name = name, .inputs = inputs, .infer = infer_binary<false>, .lower = lower, .on_sizes = on_sizes};
}

constexpr Op kBinary[] = {
    arithmetic("Add", lower_chain<Function::add>, [](const Dim& a, const Dim& b) { return a + b; })
        .with(sum_gradient),
    arithmetic("Sub", lower_chain<Function::subtract>, [](const Dim& a, const Dim& b) { return a - b; })
        .with(difference_gradient),
    arithmetic("Mul", lower_chain<Function::multiply>, [](const Dim& a, const Dim& b) { return a * b; })
        .with(product_gradient),
    arithmetic("Div", lower_chain<Function::divide>, sizes_divided).with(quotient_gradient),
    arithmetic("Max", lower_chain<Function::maximum>, [](const Dim& a, const Dim& b) { return max(a, b); },
               {1, kAnyNumber})
        .with(extreme_gradient),
    arithmetic("Min", lower_chain<Function::minimum>, [](const Dim& a, const Dim& b) { return min(a, b); },
               {1, kAnyNumber})
        .with(extreme_gradient),
    arithmetic("Sum", lower_chain<Function::add>, nullptr, {1, kAnyNumber}).with(sum_gradient),
    arithmetic("And", lower_chain<Function::minimum>),
    arithmetic("Or", lower_chain<Function::maximum>),
    arithmetic("Xor", lower_chain<Function::subtract>),
    arithmetic("PRelu", lower_chain<Function::leaky>).with(prelu_gradient),
    {"Mod",
     {2, 2},
     infer_binary<false>,
     [](Lowering& site) {
       return site.integer("fmod", 0) == 0 ? lower_chain<Function::modulo>(site)
                                           : lower_chain<Function::remainder>(site);
     },
     "fmod"},
    Op{"Pow", {2, 2}, [](Site& site) { infer_broadcast(site, site.dtype(0)); }, lower_pow}.with(
        power_gradient),
    {.name = "Equal",
     .inputs = {2, 2},
     .infer = infer_binary<true>,
     .lower = lower_comparison<Function::equal, false>,
     .on_sizes = sizes_equal},
    {"Less", {2, 2}, infer_binary<true>, lower_comparison<Function::less, false>},
    {"LessOrEqual", {2, 2}, infer_binary<true>, lower_comparison<Function::less_or_equal, false>},
    {"Greater", {2, 2}, infer_binary<true>, lower_comparison<Function::less, true>},
    {"GreaterOrEqual", {2, 2}, infer_binary<true>, lower_comparison<Function::less_or_equal, true>},
    {.name = "Where",
     .inputs = {3, 3},
     .infer =
         [](Site& site) {
           site.need_one_dtype({1, 2});
           infer_broadcast(site, site.dtype(1));
         },
     .lower = [](Lowering& site) -> Values { return {where(site[0], site[1], site[2])}; },
     .moves = 0b110,
     .gradient = where_gradient},
};

}  // namespace

Ops binary_ops() { return kBinary; }

}  // namespace rondel::ops
