// Transpose, which is a view.
#include "ops/common.h"

namespace rondel::ops {
namespace {

Axes permutation(Site& site) {
  Axes order = site.list<int64_t>("perm");
  for (int64_t axis = site.rank(0) - 1; !site.has("perm") && axis >= 0; --axis) order.push_back(axis);
  site.shape(0, std::ssize(order));
  return checked_axes(order, site.rank(0));
}

Values transpose_gradient(const Backprop& back) {
  return {permuted(back.dy[0], inverse_of(permutation(back.site)))};
}

constexpr Op kTranspose[] = {
    {.name = "Transpose",
     .inputs = {1, 1},
     .infer = [](Site& site) { site.set(0, site.dtype(0), picked(site.shape(0), permutation(site))); },
     .lower = [](Lowering& site) -> Values { return {permuted(site[0], permutation(site))}; },
     .attributes = "perm",
     .moves = 1,
     .gradient = transpose_gradient}};

}  // namespace

Ops transpose_ops() { return kTranspose; }

}  // namespace rondel::ops
