// Softmax and LogSoftmax. With `through_last` they cover all the axes from `axis`, as before opset 13.
#include "ops/common.h"

namespace rondel::ops {
namespace {

template <bool Log>
Values lower_softmax(Lowering& site) {
  const int64_t axis = checked_axis(site.integer("axis", -1), site.rank(0));
  const Axes axes = axes_from(axis, site.integer("through_last", 0) != 0 ? site.rank(0) : axis + 1);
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

constexpr Op kSoftmax[] = {{"Softmax", {1, 1}, infer_as_input, lower_softmax<false>, "axis through_last"},
                           {"LogSoftmax", {1, 1}, infer_as_input, lower_softmax<true>, "axis through_last"}};

}  // namespace

Ops softmax_ops() { return kSoftmax; }

}  // namespace rondel::ops
