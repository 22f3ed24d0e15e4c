// Gather, which is a view where constant indices step evenly, and GatherElements.
#include "ops/common.h"

namespace rondel::ops {
namespace {

int64_t gather_axis(Site& site) { return checked_axis(site.integer("axis", 0), site.rank(0)); }

void infer_gather(Site& site) {
  Dims shape = site.shape(0);
  shape.insert(shape.erase(shape.begin() + gather_axis(site)), site.shape(1).begin(), site.shape(1).end());
  site.set(0, site.dtype(0), shape);
}

Values lower_gather(Lowering& site) {
  const int64_t axis = gather_axis(site);
  return {taken(site[0], axis, checked_indices(site[1], site[0].shape[axis]))};
}

Values lower_gather_elements(Lowering& site) {
  return {taken(reshaped(site[0], {site[0].numel()}), 0,
                element_positions(site[1], site[0].shape, gather_axis(site)))};
}

constexpr Op kGather[] = {{.name = "Gather",
                           .inputs = {2, 2},
                           .infer = infer_gather,
                           .lower = lower_gather,
                           .attributes = "axis",
                           .moves = 1},
                          {"GatherElements",
                           {2, 2},
                           [](Site& site) { site.set(0, site.dtype(0), site.shape(1, site.rank(0))); },
                           lower_gather_elements,
                           "axis"}};

}  // namespace

Value element_positions(const Value& indices, const Shape& shape, int64_t axis) {
  Builder& builder = indices.builder();
  const Shape strides = row_major_strides(shape);
  Value others = builder.scalar(0, DType::int64);
  for (int64_t k = 0; k < indices.rank(); ++k) {
    if (k == axis) continue;
    if (indices.shape[k] > shape[k])
      fail("the indices have the shape ", bracketed(indices.shape), ", which is past the data's ",
           bracketed(shape));
    others = others + along(counting(builder, indices.shape[k]), k, indices.rank()) *
                          like(others, static_cast<double>(strides[k]));
  }
  return checked_indices(indices, shape[axis]) * like(others, static_cast<double>(strides[axis])) + others;
}

Ops gather_ops() { return kGather; }

}  // namespace rondel::ops
