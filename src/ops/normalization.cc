// Batch, instance, group, layer, RMS and Lp normalisation.
#include "ops/common.h"

namespace rondel::ops {
namespace {

struct Moments {
  Value centre;
  Value centred;
  Value variance;

  Moments(const Value& x, const Axes& axes)
      : centre(mean(x, axes)), centred(x - centre), variance(mean(centred * centred, axes)) {}
};

Value deviation(InferenceContext& context, const Value& variance) {
  return map(Function::square_root, {variance + like(variance, context.real("epsilon", 1e-5F))});
}

// Inputs 1 onwards have a value for each channel.
void infer_by_channel(InferenceContext& context) {
  context.need_at_least(context.rank(0), 2, "the rank");
  for (size_t i = 1; i < context.inputs.size(); ++i)
    context.same(context.shape(i, 1)[0], context.shape(0)[1], "the numbers of channels");
  infer_as_input(context);
  for (size_t k = 1; k < context.outputs.size(); ++k) context.set(k, context.dtype(3), context.shape(3));
}

Value by_channel(LoweringContext& context, size_t input) {
  return along(cast_to(context[input], working_type(context.dtype(0))), 1, context.rank(0));
}

Values lower_batch_norm(LoweringContext& context) {
  const Value x = widened(context[0]);
  Value centre = by_channel(context, 3);
  Value variance = by_channel(context, 4);
  Values results(1);
  if (context.integer("training_mode", 0) != 0) {
    Axes axes = first_axes(x.rank());
    axes.erase(axes.begin() + 1);
    const Moments batch(x, axes);
    const double momentum = context.real("momentum", 0.9F);
    for (const auto& [running, fresh] :
         {std::pair(&centre, &batch.centre), std::pair(&variance, &batch.variance)})
      results.push_back(cast_to(
          reshaped(std::exchange(*running, *fresh) * like(x, momentum) + *fresh * like(x, 1 - momentum),
                   context[3].shape),
          context.dtype(3)));
  }
  const Value factor = by_channel(context, 1) / deviation(context, variance);
  results[0] = cast_to(x * factor + (by_channel(context, 2) - centre * factor), context.dtype(0));
  return results;
}

Values lower_instance_norm(LoweringContext& context) {
  const Moments moments(widened(context[0]), axes_from(2, context.rank(0)));
  return {cast_to(moments.centred * (by_channel(context, 1) / deviation(context, moments.variance)) +
                      by_channel(context, 2),
                  context.dtype(0))};
}

Axes normalized_axes(InferenceContext& context) {
  return axes_from(checked_axis(context.integer("axis", -1), context.rank(0)), context.rank(0));
}

void infer_layer_norm(InferenceContext& context) {
  context.need_one_dtype({0, 1, 2});
  context.need_broadcast(context.shape(1), context.shape(0));
  if (context.has(2)) context.need_broadcast(context.shape(2), context.shape(0));
  infer_as_input(context);
  Dims shape = context.shape(0);
  for (const int64_t axis : normalized_axes(context)) shape[axis] = 1;
  for (const size_t k : {1, 2}) context.set(k, DType::float32, shape);
}

Values lower_layer_norm(LoweringContext& context) {
  const Moments moments(widened(context[0]), normalized_axes(context));
  const Value factor = like(moments.variance, 1) / deviation(context, moments.variance);
  const Value scaled = moments.centred * factor * widened(context[1]);
  return {cast_to(context[2] ? scaled + widened(context[2]) : scaled, context.dtype(0)),
          cast_to(moments.centre, DType::float32), cast_to(factor, DType::float32)};
}

Values layer_norm_gradient(const Backprop& back) {
  if (!back.dy[0] || std::count(back.dy.begin(), back.dy.end(), Value()) + 1 < std::ssize(back.dy))
    fail("only its first output has a gradient");
  const Axes axes = normalized_axes(back.context);
  const Moments moments(back[0], axes);
  const Value factor = like(moments.variance, 1) / deviation(back.context, moments.variance);
  const Value normal = moments.centred * factor;
  const Value d_normal = back.dy[0] * back[1];
  return {(d_normal - mean(d_normal, axes) - normal * mean(d_normal * normal, axes)) * factor,
          back.dy[0] * normal, back.dy[0]};
}

Values lower_rms_norm(LoweringContext& context) {
  const Value& x = context[0];
  return {x * (like(x, 1) / deviation(context, mean(x * x, normalized_axes(context)))) * context[1]};
}

void infer_group_norm(InferenceContext& context) {
  infer_by_channel(context);
  const int64_t groups = context.integer("num_groups");
  context.need_at_least(groups, 1, "num_groups");
  context.same(context.shape(0)[1] / groups * groups, context.shape(0)[1],
               "the whole groups and the channels");
}

Values lower_group_norm(LoweringContext& context) {
  const Value& x = context[0];
  Sizes shape = x.shape;
  shape[1] /= context.integer("num_groups");
  shape.insert(shape.begin() + 1, context.integer("num_groups"));
  const Moments moments(reshaped(x, shape), axes_from(2, x.rank() + 1));
  return {reshaped(moments.centred / deviation(context, moments.variance), x.shape) * by_channel(context, 1) +
          by_channel(context, 2)};
}

Values lower_lp_norm(LoweringContext& context) {
  const Value& x = context[0];
  const Axes axes{normalized_axes(context)[0]};
  const int64_t p = context.integer("p", 2);
  if (p != 1 && p != 2) fail("p is ", p, ", expected 1 or 2");
  const Value norm = p == 1 ? reduced(Function::add, map(Function::absolute, {x}), axes)
                            : map(Function::square_root, {reduced(Function::add, x * x, axes)});
  return {where(norm, x / norm, like(x, 0))};
}

AxisEffect batch_norm_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart_if(input == 0 && place.axis != 1 && context.integer("training_mode", 0) == 0, place);
}

AxisEffect instance_norm_along(InferenceContext& /*context*/, size_t input, const AxisPlace& place) {
  return apart_if(input == 0 && place.axis == 0, place);
}

AxisEffect layer_norm_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return apart_if(input == 0 && place.axis < normalized_axes(context)[0], place);
}

constexpr Op kNormalization[] = {{.name = "GroupNormalization",
                                  .inputs = {3, 3},
                                  .infer = infer_group_norm,
                                  .lower = lower_group_norm,
                                  .along = instance_norm_along,
                                  .attributes = "epsilon num_groups stash_type"},
                                 {.name = "LpNormalization",
                                  .inputs = {1, 1},
                                  .infer = infer_as_input,
                                  .lower = lower_lp_norm,
                                  .along = layer_norm_along,
                                  .attributes = "axis p"},
                                 {.name = "RMSNormalization",
                                  .inputs = {2, 2},
                                  .infer = infer_layer_norm,
                                  .lower = lower_rms_norm,
                                  .along = layer_norm_along,
                                  .attributes = "axis epsilon stash_type"},
                                 {.name = "BatchNormalization",
                                  .inputs = {5, 5},
                                  .infer = infer_by_channel,
                                  .lower = lower_batch_norm,
                                  .along = batch_norm_along,
                                  .attributes = "epsilon momentum training_mode",
                                  .outputs = 3},
                                 {.name = "InstanceNormalization",
                                  .inputs = {3, 3},
                                  .infer = infer_by_channel,
                                  .lower = lower_instance_norm,
                                  .along = instance_norm_along,
                                  .attributes = "epsilon"},
                                 {.name = "LayerNormalization",
                                  .inputs = {2, 3},
                                  .infer = infer_layer_norm,
                                  .lower = lower_layer_norm,
                                  .along = layer_norm_along,
                                  .attributes = "axis epsilon stash_type",
                                  .outputs = 3,
                                  .gradient = layer_norm_gradient}};

}  // namespace

Ops normalization_ops() { return kNormalization; }

}  // namespace rondel::ops
