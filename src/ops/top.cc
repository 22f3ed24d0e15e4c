// ArgMax, ArgMin and TopK. NaN counts as the largest number.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_extreme(Site& site) {
  Dims shape = site.shape(0);
  const int64_t axis = checked_axis(site.integer("axis", 0), site.rank(0));
  site.need_at_least(std::exchange(shape[axis], 1), 1, "the size of the axis");
  if (site.integer("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
  site.set(0, DType::int64, shape);
}

template <bool Largest>
Values lower_extreme(Lowering& site) {
  const int64_t axis = checked_axis(site.integer("axis", 0), site.rank(0));
  const bool from_end = site.integer("select_last_index", 0) != 0;
  const Value found = top_positions(from_end ? reversed(site[0], axis) : site[0], axis, 1, Largest);
  return {reshaped(from_end ? like(found, static_cast<double>(site[0].shape[axis] - 1)) - found : found,
                   site.output_shape())};
}

void infer_top_k(Site& site) {
  Dims shape = site.shape(0);
  need_one_value(site, 1);
  Dim& size = shape[checked_axis(site.integer("axis", -1), site.rank(0))];
  const Dim count = site.sizes(1)[0];
  site.need_at_least(std::exchange(size, count) - count, 0, "the size of the axis less k");
  site.set(0, site.dtype(0), shape);
  site.set(1, DType::int64, shape);
}

Values lower_top_k(Lowering& site) {
  const Value& x = site[0];
  const int64_t axis = checked_axis(site.integer("axis", -1), x.rank());
  const Value found = top_positions(x, axis, site.output_shape()[axis], site.integer("largest", 1) != 0);
  return {taken(reshaped(x, {x.numel()}), 0, element_positions(found, x.shape, axis)), found};
}

constexpr Op kTop[] = {
    {"ArgMax", {1, 1}, infer_extreme, lower_extreme<true>, "axis keepdims select_last_index"},
    {"ArgMin", {1, 1}, infer_extreme, lower_extreme<false>, "axis keepdims select_last_index"},
    {"TopK", {2, 2}, infer_top_k, lower_top_k, "axis largest sorted", 2}};

}  // namespace

Ops top_ops() { return kTop; }

}  // namespace rondel::ops
