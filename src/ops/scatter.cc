// ScatterElements and ScatterND. Updates are applied in order.
#include "ops/common.h"

namespace rondel::ops {
namespace {

// As `scattered`, combining updates as the node's attribute `reduction` says.
Value combined(InferenceContext& context, const Value& x, const Value& rows, const Value& updates) {
  constexpr Function functions[] = {Function::identity, Function::add, Function::multiply, Function::maximum,
                                    Function::minimum};
  const size_t reduction = context.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction < std::size(functions)) return scattered(x, rows, updates, functions[reduction]);
  const Value sums = scattered(widened(x), rows, widened(updates), Function::add);
  const Value one = like(sums, 1);
  const Value counts = scattered(expanded(one, {x.shape[0], 1}), rows,
                                 expanded(one, unsqueezed(rows, rows.rank()).shape), Function::add);
  // The mean of integers rounds down.
  return cast_to((is_floating(x.dtype) ? sums : sums - map(Function::modulo, {sums, counts})) / counts,
                 x.dtype);
}

void need_updates(InferenceContext& context, const Dims& expected) {
  const Dims& updates = context.shape(2, std::ssize(expected));
  for (size_t axis = 0; axis < expected.size(); ++axis)
    context.same(updates[axis], expected[axis], "a size of the updates and what the indices need");
  context.need_one_dtype({0, 2});
  infer_as_input(context);
}

Values lower_scatter_elements(LoweringContext& context) {
  const Value& x = context[0];
  const Value positions = element_positions(checked_along_axis(context), x.shape,
                                            checked_axis(context.integer("axis", 0), x.rank()));
  return {reshaped(
      combined(context, reshaped(x, {x.numel(), 1}), positions, unsqueezed(context[2], x.rank())), x.shape)};
}

void infer_scatter_nd(InferenceContext& context) {
  Dims updates = context.shape(1);
  context.need_at_least(context.rank(1), 1, "the rank of the indices");
  if (!updates.back().is_number()) return infer_as_input(context);
  const int64_t depth = updates.back().number().fixed();
  context.need_at_least(context.rank(0), depth, "the rank of the data");
  updates.pop_back();
  updates.insert(updates.end(), context.shape(0).begin() + depth, context.shape(0).end());
  need_updates(context, updates);
}

Values lower_scatter_nd(LoweringContext& context) {
  const Value& x = context[0];
  const Value& indices = context[1];
  const int64_t depth = indices.shape.back().fixed();
  Sizes shape(indices.shape.begin(), indices.shape.end() - 1);
  Value rows = filled(context.builder, 0, {DType::int64, shape});
  for (int64_t k = 0; k < depth; ++k)
    rows = rows * size_like(rows, x.shape[k]) +
           checked_indices(selected(indices, indices.rank() - 1, k), x.shape[k]);
  shape.push_back(x.numel_of(depth, x.rank()));
  const Value table = reshaped(x, {x.numel_of(0, depth), shape.back()});
  return {reshaped(combined(context, table, rows, reshaped(context[2], shape)), x.shape)};
}

AxisEffect scatter_elements_along(InferenceContext& context, size_t /*input*/, const AxisPlace& place) {
  return apart_if(place.axis != checked_axis(context.integer("axis", 0), context.rank(0)) &&
                      context.shape(0)[place.axis] == context.shape(1)[place.axis],
                  place);
}

// Only the axes that the indices do not address stay apart.
AxisEffect scatter_nd_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const Dim& depth = context.shape(1).back();
  if (input == 1 || !depth.is_number()) return {Reach::all};
  const int64_t axis = place.axis + context.rank(0) - context.rank(input);
  return apart_if(axis >= depth.number(), place.moved_to(axis));
}

constexpr Op kScatter[] = {
    {.name = "ScatterElements",
     .inputs = {3, 3},
     .infer = [](InferenceContext& context) { need_updates(context, context.shape(1, context.rank(0))); },
     .lower = lower_scatter_elements,
     .along = scatter_elements_along,
     .attributes = "allow_negative axis reduction"},
    {.name = "ScatterND",
     .inputs = {3, 3},
     .infer = infer_scatter_nd,
     .lower = lower_scatter_nd,
     .along = scatter_nd_along,
     .attributes = "reduction"}};

}  // namespace

Ops scatter_ops() { return kScatter; }

}  // namespace rondel::ops
