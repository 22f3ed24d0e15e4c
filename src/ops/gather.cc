// Gather, which is a view where constant indices step evenly, and the other ops that read by index.
#include "ops/ragged.h"

namespace rondel::ops {
namespace {

int64_t gather_axis(InferenceContext& context) {
  return checked_axis(context.integer("axis", 0), context.rank(0));
}

Value gathered_positions(LoweringContext& context) {
  return element_positions(checked_along_axis(context), context[0].shape, gather_axis(context));
}

void infer_gather(InferenceContext& context) {
  Dims shape = context.shape(0);
  shape.insert(shape.erase(shape.begin() + gather_axis(context)), context.shape(1).begin(),
               context.shape(1).end());
  context.set(0, context.dtype(0), shape);
}

Values lower_gather(LoweringContext& context) {
  return {taken(context[0], gather_axis(context), checked_along_axis(context))};
}

Values lower_gather_elements(LoweringContext& context) {
  return {taken(reshaped(context[0], {context[0].numel()}), 0, gathered_positions(context))};
}

Values gather_gradient(const Backprop& back) {
  const int64_t axis = gather_axis(back.context);
  const Value rows = moved_axis(back[0], axis, 0);
  const Size width = rows.numel_of(1, rows.rank());
  const Size count = back[1].numel();
  Sizes flat = back[0].shape;
  flat[axis] = count;
  const Value updates = reshaped(moved_axis(reshaped(back.dy[0], flat), axis, 0), {count, width});
  const Value zeros = expanded(like(updates, 0), {rows.shape[0], width});
  const Value sums =
      scattered(zeros, reshaped(checked_along_axis(back.context), {count}), updates, Function::add);
  return {moved_axis(reshaped(sums, rows.shape), 0, axis)};
}

Values gather_elements_gradient(const Backprop& back) {
  const Value& dy = back.dy[0];
  const Value positions = gathered_positions(back.context);
  return {reshaped(scattered(expanded(like(dy, 0), {back[0].numel(), 1}), positions,
                             unsqueezed(dy, dy.rank()), Function::add),
                   back[0].shape)};
}

AxisEffect gather_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const int64_t axis = gather_axis(context);
  if (input == 1) return apart(place.moved_to(axis + place.axis));
  return apart_if(place.axis != axis,
                  place.moved_to(place.axis + (place.axis < axis ? 0 : context.rank(1) - 1)));
}

AxisEffect gather_elements_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (place.axis == gather_axis(context)) return apart_if(input == 1, place);
  return apart_if(context.shape(0)[place.axis] == context.shape(1)[place.axis], place);
}

// The number of batch axes, and how many axes after them the indices address.
std::pair<int64_t, int64_t> gather_nd_axes(InferenceContext& context) {
  const int64_t batch = context.integer("batch_dims", 0);
  context.need_at_least(batch, 0, "batch_dims");
  context.need_at_least(context.rank(1) - batch, 1, "the rank of the indices less batch_dims");
  if (!context.shape(1).back().is_number()) throw Unknown();
  const int64_t depth = context.shape(1).back().number().fixed();
  context.need_at_least(context.rank(0) - batch, depth, "the rank of the data less batch_dims");
  return {batch, depth};
}

void infer_gather_nd(InferenceContext& context) {
  const auto [batch, depth] = gather_nd_axes(context);
  Dims shape(context.shape(1).begin(), context.shape(1).end() - 1);
  for (int64_t axis = 0; axis < batch; ++axis)
    shape[axis] = context.same(context.shape(0)[axis], shape[axis], "the batch sizes");
  shape.insert(shape.end(), context.shape(0).begin() + batch + depth, context.shape(0).end());
  context.set(0, context.dtype(0), shape);
}

Values lower_gather_nd(LoweringContext& context) {
  const auto [batch, depth] = gather_nd_axes(context);
  const Value& x = context[0];
  const Value& indices = context[1];
  const int64_t last = indices.rank() - 1;
  Value rows = filled(context.builder, 0, {DType::int64, {indices.shape.begin(), indices.shape.end() - 1}});
  for (int64_t axis = 0; axis < batch + depth; ++axis) {
    rows = rows * size_like(rows, x.shape[axis]) +
           (axis < batch ? along(counting(context.builder, x.shape[axis]), axis, last)
                         : checked_indices(selected(indices, last, axis - batch), x.shape[axis]));
  }
  const Value table = reshaped(x, {x.numel_of(0, batch + depth), x.numel_of(batch + depth, x.rank())});
  return {reshaped(taken(table, 0, rows), context.output_shape())};
}

AxisEffect gather_nd_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const auto [batch, depth] = gather_nd_axes(context);
  if (input == 1 || place.axis < batch) return apart_if(place.axis < context.rank(1) - 1, place);
  return apart_if(place.axis >= batch + depth,
                  place.moved_to(place.axis - batch - depth + context.rank(1) - 1));
}

// ReverseSequence's time axis. The batch is the other of the first two.
int64_t reversed_time_axis(InferenceContext& context) {
  const int64_t time = context.integer("time_axis", 0);
  if ((time != 0 && time != 1) || context.integer("batch_axis", 1) != 1 - time)
    fail("time_axis and batch_axis are not 0 and 1, in either order");
  return time;
}

void infer_reverse_sequence(InferenceContext& context) {
  context.need_at_least(context.rank(0), 2, "the rank");
  context.same(context.shape(1, 1)[0], context.shape(0)[1 - reversed_time_axis(context)],
               "the size of sequence_lens and the batch");
  infer_as_input(context);
}

Values lower_reverse_sequence(LoweringContext& context) {
  const Value& x = context[0];
  const int64_t time = reversed_time_axis(context);
  const Value steps = along(counting(context.builder, x.shape[time]), time, 2);
  const Value lengths = along(checked_lengths(context[1], x.shape[time], "sequence_lens"), 1 - time, 2);
  const Value sources = where(is_less(steps, lengths), lengths - steps - like(steps, 1), steps);
  const Value rows = element_positions(sources, {x.shape[0], x.shape[1]}, time);
  return {reshaped(taken(reshaped(x, {x.numel_of(0, 2), x.numel_of(2, x.rank())}), 0, rows), x.shape)};
}

AxisEffect reverse_sequence_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const int64_t time = reversed_time_axis(context);
  return input == 1 ? apart(place.moved_to(1 - time)) : apart_if(place.axis != time, place);
}

constexpr Op kGather[] = {{.name = "GatherND",
                           .inputs = {2, 2},
                           .infer = infer_gather_nd,
                           .lower = lower_gather_nd,
                           .along = gather_nd_along,
                           .attributes = "batch_dims"},
                          {.name = "ReverseSequence",
                           .inputs = {2, 2},
                           .infer = infer_reverse_sequence,
                           .lower = lower_reverse_sequence,
                           .along = reverse_sequence_along,
                           .attributes = "batch_axis time_axis"},
                          {.name = "Gather",
                           .inputs = {2, 2},
                           .infer = infer_gather,
                           .lower = lower_gather,
                           .along = gather_along,
                           .attributes = "allow_negative axis",
                           .moves = 1,
                           .gradient = gather_gradient},
                          {.name = "GatherElements",
                           .inputs = {2, 2},
                           .infer =
                               [](InferenceContext& context) {
                                 context.set(0, context.dtype(0), context.shape(1, context.rank(0)));
                               },
                           .lower = lower_gather_elements,
                           .along = gather_elements_along,
                           .attributes = "allow_negative axis",
                           .gradient = gather_elements_gradient}};

}  // namespace

// ONNX counts negative indices from the end. Ids and class numbers set `allow_negative` to 0.
Value checked_along_axis(LoweringContext& context) {
  return checked_indices(context[1], context[0].shape[gather_axis(context)],
                         context.integer("allow_negative", 1) != 0);
}

Value element_positions(const Value& indices, const Sizes& shape, int64_t axis) {
  Builder& builder = indices.builder();
  const Sizes strides = row_major_strides(shape);
  Value others = builder.scalar(0, DType::int64);
  for (int64_t k = 0; k < indices.rank(); ++k) {
    if (k == axis) continue;
    if (indices.shape[k] > shape[k])
      fail("the indices have the shape ", example_text(indices.shape), ", which is past the data's ",
           example_text(shape));
    others = others +
             along(counting(builder, indices.shape[k]), k, indices.rank()) * size_like(others, strides[k]);
  }
  return indices * size_like(others, strides[axis]) + others;
}

Ops gather_ops() { return kGather; }

}  // namespace rondel::ops
