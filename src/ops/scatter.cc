// ScatterElements and ScatterND. Updates are applied in order.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// As `scattered`, by the node's reduction.
Value combined(Site& site, const Value& x, const Value& rows, const Value& updates) {
  constexpr Function functions[] = {Function::identity, Function::add, Function::multiply, Function::maximum,
                                    Function::minimum};
  const size_t reduction = site.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction < std::size(functions)) return scattered(x, rows, updates, functions[reduction]);
  const Value sums = scattered(widened(x), rows, widened(updates), Function::add);
  const Value one = like(sums, 1);
  const Value counts = scattered(expanded(one, {x.shape[0], 1}), rows,
                                 expanded(one, unsqueezed(rows, rows.rank()).shape), Function::add);
  // Integers round down.
  return cast_to((is_floating(x.dtype) ? sums : sums - map(Function::modulo, {sums, counts})) / counts,
                 x.dtype);
}

void need_updates(Site& site, const Dims& expected) {
  const Dims& updates = site.shape(2, std::ssize(expected));
  for (size_t axis = 0; axis < expected.size(); ++axis)
    site.same(updates[axis], expected[axis], "a size of the updates and what the indices need");
  site.need_one_dtype({0, 2});
  infer_as_input(site);
}

Values lower_scatter_elements(Lowering& site) {
  const Value& x = site[0];
  const Value positions =
      element_positions(site[1], x.shape, checked_axis(site.integer("axis", 0), x.rank()));
  return {reshaped(combined(site, reshaped(x, {x.numel(), 1}), positions, unsqueezed(site[2], x.rank())),
                   x.shape)};
}

void infer_scatter_nd(Site& site) {
  Dims updates = site.shape(1);
  site.need_at_least(site.rank(1), 1, "the rank of the indices");
  if (!updates.back().is_number()) return infer_as_input(site);
  const int64_t depth = updates.back().number();
  site.need_at_least(site.rank(0), depth, "the rank of the data");
  updates.pop_back();
  updates.insert(updates.end(), site.shape(0).begin() + depth, site.shape(0).end());
  need_updates(site, updates);
}

Values lower_scatter_nd(Lowering& site) {
  const Value& x = site[0];
  const Value& indices = site[1];
  const int64_t depth = indices.shape.back();
  Shape shape(indices.shape.begin(), indices.shape.end() - 1);
  Value rows = filled(site.builder, 0, {DType::int64, shape});
  for (int64_t k = 0; k < depth; ++k)
    rows = rows * like(rows, static_cast<double>(x.shape[k])) +
           checked_indices(selected(indices, indices.rank() - 1, k), x.shape[k]);
  shape.push_back(product_of(std::span(x.shape).subspan(depth)));
  const Value table = reshaped(x, {product_of(std::span(x.shape).first(depth)), shape.back()});
  return {reshaped(combined(site, table, rows, reshaped(site[2], shape)), x.shape)};
}

constexpr Op kScatter[] = {{"ScatterElements",
                            {3, 3},
                            [](Site& site) { need_updates(site, site.shape(1, site.rank(0))); },
                            lower_scatter_elements,
                            "axis reduction"},
                           {"ScatterND", {3, 3}, infer_scatter_nd, lower_scatter_nd, "reduction"}};

}  // namespace

Ops scatter_ops() { return kScatter; }

}  // namespace rondel::ops
