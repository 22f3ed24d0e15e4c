// Identity, and Dropout, which is one outside training.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_dropout(Site& site) {
  need_one_value(site, 1);
  need_one_value(site, 2);
  infer_as_input(site);
  site.set(1, DType::bool_, site.shape(0));
}

Values lower_dropout(Lowering& site) {
  if (site.has(2) && site.integers(2)[0] != 0 && (!site.has(1) || site.reals(1)[0] != 0))
    fail("it is in training mode; export the model for inference");
  return {site[0], filled(site.builder, 1, {DType::bool_, site[0].shape})};
}

constexpr Op kIdentity[] = {{.name = "Identity",
                             .inputs = {1, 1},
                             .infer = infer_as_input,
                             .lower = [](Lowering& site) { return site.given; },
                             .moves = 1,
                             .gradient = reshape_gradient},
                            {"Dropout", {1, 3}, infer_dropout, lower_dropout, "seed", 2}};

}  // namespace

Ops identity_ops() { return kIdentity; }

}  // namespace rondel::ops
