// Concat. Where the layouts allow, a plan makes each part in its place.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// As in ONNX Runtime, a part that adds nothing need not fit the others.
Axes counted_parts(Site& site) {
  Axes parts = first_axes(std::ssize(site.inputs));
  std::erase_if(parts, [&](int64_t i) {
    return site.shape(i) == Dims{0} || site.shape(i)[checked_axis(site.integer("axis"), site.rank(i))] == 0;
  });
  return parts.empty() ? Axes{0} : parts;
}

void infer_concat(Site& site) {
  const Axes parts = counted_parts(site);
  Dims shape = site.shape(parts[0]);
  const int64_t rank = std::ssize(shape);
  const int64_t axis = checked_axis(site.integer("axis"), rank);
  for (const size_t i : std::span(parts).subspan(1)) {
    const Dims& part = site.shape(i, rank);
    for (int64_t k = 0; k < rank; ++k)
      shape[k] = k == axis ? shape[k] + part[k] : site.same(shape[k], part[k], "sizes off the axis");
  }
  for (size_t i = 1; i < site.inputs.size(); ++i) site.need_one_dtype({0, i});
  site.set(0, site.dtype(0), shape);
}

Values lower_concat(Lowering& site) {
  const Values parts = picked(site.given, counted_parts(site));
  return {concatenated(parts, checked_axis(site.integer("axis"), parts[0].rank()))};
}

Values concat_gradient(const Backprop& back) {
  const int64_t axis = checked_axis(back.site.integer("axis"), back.y[0].rank());
  Values parts = back.site.given;  // an empty one is its own gradient
  int64_t begin = 0;
  for (const int64_t i : counted_parts(back.site)) {
    parts[i] = sliced(back.dy[0], axis, begin, back[i].shape[axis]);
    begin += back[i].shape[axis];
  }
  return parts;
}

constexpr Op kConcat[] = {{.name = "Concat",
                           .inputs = {1, kAnyNumber},
                           .infer = infer_concat,
                           .lower = lower_concat,
                           .attributes = "axis",
                           .moves = ~0U,
                           .gradient = concat_gradient}};

}  // namespace

Ops concat_ops() { return kConcat; }

}  // namespace rondel::ops
