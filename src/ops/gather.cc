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

Values gather_gradient(const Backprop& back) {
  const int64_t axis = gather_axis(back.site);
  const Value rows = moved_axis(back[0], axis, 0);
  const int64_t width = product_of(std::span(rows.shape).subspan(1));
  const int64_t count = back[1].numel();
  Shape flat = back[0].shape;
  flat[axis] = count;
  const Value updates = reshaped(moved_axis(reshaped(back.dy[0], flat), axis, 0), {count, width});
  const Value zeros = expanded(like(updates, 0), {rows.shape[0], width});
  const Value sums =
      scattered(zeros, reshaped(checked_indices(back[1], rows.shape[0]), {count}), updates, Function::add);
  return {moved_axis(reshaped(sums, rows.shape), 0, axis)};
}

Values gather_elements_gradient(const Backprop& back) {
  const Value& dy = back.dy[0];
  const Value positions = element_positions(back[1], back[0].shape, gather_axis(back.site));
  return {reshaped(scattered(expanded(like(dy, 0), {back[0].numel(), 1}), positions,
                             unsqueezed(dy, dy.rank()), Function::add),
                   back[0].shape)};
}

constexpr Op kGather[] = {{.name = "Gather",
                           .inputs = {2, 2},
                           .infer = infer_gather,
                           .lower = lower_gather,
                           .attributes = "axis",
                           .moves = 1,
                           .gradient = gather_gradient},
                          Op{"GatherElements",
                             {2, 2},
                             [](Site& site) { site.set(0, site.dtype(0), site.shape(1, site.rank(0))); },
                             lower_gather_elements,
                             "axis"}
                              .with(gather_elements_gradient)};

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
