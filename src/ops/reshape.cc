// Ops that keep the order of the elements: Reshape, Flatten, Squeeze and Unsqueeze.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_reshape(Site& site) {
  const Dims& from = site.shape(0);
  Dims to = site.sizes(1);
  if (to.size() > kMaxRank) fail("the shape has ", to.size(), " axes, the limit is ", kMaxRank);
  Dim* open = nullptr;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 0 && site.integer("allowzero", 0) == 0)
      to[axis] = from[checked_axis(axis, std::ssize(from))];
    if (to[axis] != -1) continue;
    if (open != nullptr) fail("the shape has -1 twice");
    open = &(to[axis] = 1);
  }
  if (open != nullptr) *open = product(from) / product(to);
  if (open == nullptr || product(to).is_number())
    site.same(product(from), product(to), "the numbers of elements");
  site.set(0, site.dtype(0), to);
}

void infer_flatten(Site& site) {
  const int64_t rank = site.rank(0);
  const int64_t axis = site.integer("axis", 1) == rank ? rank : checked_axis(site.integer("axis", 1), rank);
  site.set(0, site.dtype(0), {product(site.shape(0), 0, axis), product(site.shape(0), axis, rank)});
}

void infer_squeeze(Site& site) {
  const Axes axes = site.has(1) ? checked_axes(site.integers(1), site.rank(0)) : Axes();
  Dims shape;
  for (int64_t axis = 0; axis < site.rank(0); ++axis) {
    const Dim& size = site.shape(0)[axis];
    if (axes.empty() && !size.is_number()) throw Unknown();
    const bool is_dropped = axes.empty() ? size == 1 : std::ranges::count(axes, axis) > 0;
    is_dropped ? void(site.same(size, 1, "the size of a squeezed axis and 1")) : shape.push_back(size);
  }
  site.set(0, site.dtype(0), shape);
}

void infer_unsqueeze(Site& site) {
  Axes axes = site.integers(1);
  Dims shape = site.shape(0);
  if (axes.size() > kMaxRank) fail("it adds ", axes.size(), " axes, the limit is ", kMaxRank);
  axes = checked_axes(axes, std::ssize(shape) + std::ssize(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  site.set(0, site.dtype(0), shape);
}

constexpr Op reshaping(std::string_view name, Range inputs, void (*infer)(Site&),
                       std::string_view attributes = {}) {
  return {.name = name,
          .inputs = inputs,
          .infer = infer,
          .lower = lower_as_reshape,
          .attributes = attributes,
          .moves = 1,
          .gradient = reshape_gradient};
}

constexpr Op kReshape[] = {reshaping("Reshape", {2, 2}, infer_reshape, "allowzero"),
                           reshaping("Flatten", {1, 1}, infer_flatten, "axis"),
                           reshaping("Squeeze", {1, 2}, infer_squeeze),
                           reshaping("Unsqueeze", {2, 2}, infer_unsqueeze)};

}  // namespace

Ops reshape_ops() { return kReshape; }

}  // namespace rondel::ops
