// Softmax and LogSoftmax. With `through_last` they cover all the axes from `axis`, as before opset 13.
#include "ops/common.h"

namespace rondel::ops {
namespace {

Axes softmax_axes(const Site& site) {
  const int64_t axis = checked_axis(site.integer("axis", -1), site.rank(0));
  return axes_from(axis, site.integer("through_last", 0) != 0 ? site.rank(0) : axis + 1);
}

template <bool Log>
Values lower_softmax(Lowering& site) {
  const Axes axes = softmax_axes(site);
  const Value x = widened(site[0]);
  const Value shifted = x - reduced(Function::maximum, x, axes);
  const Value powers = map(Function::exp, {shifted});
  if (!Log) return {cast_to(powers / reduced(Function::add, powers, axes), site.dtype(0))};
  // The maxima give ones, which are summed apart so that they do not swamp the rest.
  const Value ones = map(Function::equal, {shifted, like(x, 0)});
  const Value rest =
      reduced(Function::add, powers - ones, axes) + (reduced(Function::add, ones, axes) - like(x, 1));
  return {cast_to(shifted - map(Function::log_of_one_plus, {rest}), site.dtype(0))};
}

template <bool Log>
Values softmax_gradient(const Backprop& back) {
  const Value& y = back.y[0];
  const Value& dy = back.dy[0];
  const Value total = reduced(Function::add, Log ? dy : dy * y, softmax_axes(back.site));
  return {Log ? dy - map(Function::exp, {y}) * total : y * (dy - total)};
}

template <bool Log>
constexpr Op softmax(std::string_view name) {
  return Op{name, {1, 1}, infer_as_input, lower_softmax<Log>, "axis through_last"}.with(
      softmax_gradient<Log>);
}

constexpr Op kSoftmax[] = {softmax<false>("Softmax"), softmax<true>("LogSoftmax")};

}  // namespace

Ops softmax_ops() { return kSoftmax; }

}  // namespace rondel::ops
