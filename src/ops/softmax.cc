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
  const Value total = reduced(Function::add, powers, axes);
  return {cast_to(Log ? shifted - map(Function::log, {total}) : powers / total, site.dtype(0))};
}

constexpr Op kSoftmax[] = {{"Softmax", {1, 1}, infer_as_input, lower_softmax<false>, "axis through_last"},
                           {"LogSoftmax", {1, 1}, infer_as_input, lower_softmax<true>, "axis through_last"}};

}  // namespace

Ops softmax_ops() { return kSoftmax; }

}  // namespace rondel::ops
