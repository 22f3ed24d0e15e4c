// Concat. Where the layouts allow, a plan makes each part in its place.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_concat(Site& site) {
  Dims shape = site.shape(0);
  const int64_t axis = checked_axis(site.integer("axis"), site.rank(0));
  for (size_t i = 1; i < site.inputs.size(); ++i) {
    site.need_one_dtype({0, i});
    const Dims& part = site.shape(i, site.rank(0));
    for (int64_t k = 0; k < site.rank(0); ++k) shape[k] = k == axis ? shape[k] + part[k] : site.same(shape[k], part[k], "sizes off the axis");
  }
  site.set(0, site.dtype(0), shape);
}

Values lower_concat(Lowering& site) { return {concatenated(site.given, checked_axis(site.integer("axis"), site.rank(0)))}; }

constexpr Op kConcat[] = {{.name = "Concat", .inputs = {1, kAnyNumber}, .infer = infer_concat, .lower = lower_concat, .attributes = "axis", .moves = ~0U}};

}  // namespace

Ops concat_ops() { return kConcat; }

}  // namespace rondel::ops
