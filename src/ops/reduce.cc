// The Reduce ops, and the global pools, which reduce the spatial axes.
#include "ops/common.h"

namespace rondel::ops {
namespace {

Axes reduced_axes(Site& site) {
  if (site.node.op.starts_with("Global")) {
    site.need_at_least(site.rank(0), 2, "the rank");
    return axes_from(2, site.rank(0));
  }
  Axes axes = site.has(1) ? checked_axes(site.integers(1), site.rank(0)) : Axes();
  std::ranges::sort(axes);
  return axes.empty() && site.integer("noop_with_empty_axes", 0) == 0 ? first_axes(site.rank(0)) : axes;
}

void infer_reduce(Site& site) {
  const Axes axes = reduced_axes(site);
  Dims shape = site.shape(0);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    site.integer("keepdims", 1) != 0 ? void(shape[*axis] = 1) : void(shape.erase(shape.begin() + *axis));
  site.set(0, site.dtype(0), shape);
}

template <Function F>
Value reduced_by(const Value& x, const Axes& axes) {
  return reduced(F, x, axes);
}

Value sum_of_squares(const Value& x, const Axes& axes) { return reduced(Function::add, x * x, axes); }

Value euclidean_norm(const Value& x, const Axes& axes) {
  const Value real = is_floating(x.dtype) ? widened(x) : cast_to(x, DType::float64);
  return cast_to(map(Function::square_root, {sum_of_squares(real, axes)}), x.dtype);
}

template <Value (*Reduce)(const Value&, const Axes&)>
constexpr Op reduction(std::string_view name, int64_t inputs = 2) {
  const auto lower = [](Lowering& site) -> Values {
    return {reshaped(Reduce(site[0], reduced_axes(site)), site.output_shape())};
  };
  return {name, {1, inputs}, infer_reduce, lower, inputs == 2 ? "keepdims noop_with_empty_axes" : ""};
}

constexpr Op kReduce[] = {reduction<reduced_by<Function::add>>("ReduceSum"),
                          reduction<reduced_by<Function::multiply>>("ReduceProd"),
                          reduction<reduced_by<Function::maximum>>("ReduceMax"),
                          reduction<reduced_by<Function::minimum>>("ReduceMin"),
                          reduction<mean>("ReduceMean"),
                          reduction<euclidean_norm>("ReduceL2"),
                          reduction<sum_of_squares>("ReduceSumSquare"),
                          reduction<mean>("GlobalAveragePool", 1),
                          reduction<reduced_by<Function::maximum>>("GlobalMaxPool", 1)};

}  // namespace

Ops reduce_ops() { return kReduce; }

}  // namespace rondel::ops
