// Range.
#include <cmath>

#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_range(Site& site) {
  site.need_one_dtype({0, 1, 2});
  for (size_t i = 0; i < 3; ++i) need_one_value(site, i);
  if (site.reals(2)[0] == 0) fail("delta is 0");
  if (is_floating(site.dtype(0))) {
    const double count = std::ceil((site.reals(1)[0] - site.reals(0)[0]) / site.reals(2)[0]);
    if (!(count < 0x1p62)) fail("it would have ", count, " values");
    return site.set(0, site.dtype(0), {static_cast<int64_t>(std::max(count, 0.0))});
  }
  site.set(0, site.dtype(0), {max(Dim(0) - (site.sizes(0)[0] - site.sizes(1)[0]) / site.integers(2)[0], 0)});
}

Values lower_range(Lowering& site) {
  const Value steps = cast_to(counting(site.builder, site.output_shape()[0]), working_type(site.dtype(0)));
  return {cast_to(widened(reshaped(site[0], {})) + steps * widened(reshaped(site[2], {})), site.dtype(0))};
}

constexpr Op kRange[] = {{"Range", {3, 3}, infer_range, lower_range, "stash_type"}};

}  // namespace

Ops range_ops() { return kRange; }

}  // namespace rondel::ops
