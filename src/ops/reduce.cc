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

// `Share` gives each term's share of the gradient.
template <Value (*Share)(const Value& x, const Value& y, const Axes& axes)>
Values reduce_gradient(const Backprop& back) {
  const Axes axes = reduced_axes(back.site);
  Shape kept = back[0].shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  return {
      expanded(reshaped(back.dy[0], kept) * Share(back[0], reshaped(back.y[0], kept), axes), back[0].shape)};
}

Value whole_share(const Value& x, const Value& /*y*/, const Axes& /*axes*/) { return like(x, 1); }
Value even_share(const Value& x, const Value& /*y*/, const Axes& axes) {
  return like(x, 1 / static_cast<double>(product_of(picked(x.shape, axes))));
}
Value norm_share(const Value& x, const Value& y, const Axes& /*axes*/) { return where(y, x / y, y); }
Value square_share(const Value& x, const Value& /*y*/, const Axes& /*axes*/) { return x + x; }

Value extreme_share(const Value& x, const Value& y, const Axes& axes) {
  const Value ties = map(Function::equal, {x, y});
  return ties / reduced(Function::add, ties, axes);
}

template <Value (*Reduce)(const Value&, const Axes&)>
constexpr Op reduction(std::string_view name, int64_t inputs = 2) {
  const auto lower = [](Lowering& site) -> Values {
    return {reshaped(Reduce(site[0], reduced_axes(site)), site.output_shape())};
  };
  return {name, {1, inputs}, infer_reduce, lower, inputs == 2 ? "keepdims noop_with_empty_axes" : ""};
}

constexpr Op kReduce[] = {
    reduction<reduced_by<Function::add>>("ReduceSum").with(reduce_gradient<whole_share>),
    reduction<reduced_by<Function::multiply>>("ReduceProd"),
    reduction<reduced_by<Function::maximum>>("ReduceMax").with(reduce_gradient<extreme_share>),
    reduction<reduced_by<Function::minimum>>("ReduceMin").with(reduce_gradient<extreme_share>),
    reduction<mean>("ReduceMean").with(reduce_gradient<even_share>),
    reduction<euclidean_norm>("ReduceL2").with(reduce_gradient<norm_share>),
    reduction<sum_of_squares>("ReduceSumSquare").with(reduce_gradient<square_share>),
    reduction<mean>("GlobalAveragePool", 1),
    reduction<reduced_by<Function::maximum>>("GlobalMaxPool", 1)};

}  // namespace

Ops reduce_ops() { return kReduce; }

}  // namespace rondel::ops
