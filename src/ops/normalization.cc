// Batch, instance and layer normalisation.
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

Value deviation(Site& site, const Value& variance) {
  return map(Function::square_root, {variance + like(variance, site.real("epsilon", 1e-5F))});
}

// Inputs 1 onwards have a value for each channel.
void infer_by_channel(Site& site) {
  site.need_at_least(site.rank(0), 2, "the rank");
  for (size_t i = 1; i < site.inputs.size(); ++i)
    site.same(site.shape(i, 1)[0], site.shape(0)[1], "the numbers of channels");
  infer_as_input(site);
  for (size_t k = 1; k < site.outputs.size(); ++k) site.set(k, site.dtype(3), site.shape(3));
}

Value by_channel(Lowering& site, size_t input) {
  return along(cast_to(site[input], working_type(site.dtype(0))), 1, site.rank(0));
}

Values lower_batch_norm(Lowering& site) {
  const Value x = widened(site[0]);
  Value centre = by_channel(site, 3);
  Value variance = by_channel(site, 4);
  Values results(1);
  if (site.integer("training_mode", 0) != 0) {
    Axes axes = first_axes(x.rank());
    axes.erase(axes.begin() + 1);
    const Moments batch(x, axes);
    const double momentum = site.real("momentum", 0.9F);
    for (const auto& [running, fresh] :
         {std::pair(&centre, &batch.centre), std::pair(&variance, &batch.variance)})
      results.push_back(cast_to(
          reshaped(std::exchange(*running, *fresh) * like(x, momentum) + *fresh * like(x, 1 - momentum),
                   site[3].shape),
          site.dtype(3)));
  }
  const Value factor = by_channel(site, 1) / deviation(site, variance);
  results[0] = cast_to(x * factor + (by_channel(site, 2) - centre * factor), site.dtype(0));
  return results;
}

Values lower_instance_norm(Lowering& site) {
  const Moments moments(widened(site[0]), axes_from(2, site.rank(0)));
  return {cast_to(
      moments.centred * (by_channel(site, 1) / deviation(site, moments.variance)) + by_channel(site, 2),
      site.dtype(0))};
}

Axes normalized_axes(Site& site) {
  return axes_from(checked_axis(site.integer("axis", -1), site.rank(0)), site.rank(0));
}

void infer_layer_norm(Site& site) {
  site.need_one_dtype({0, 1, 2});
  site.need_broadcast(site.shape(1), site.shape(0));
  if (site.has(2)) site.need_broadcast(site.shape(2), site.shape(0));
  infer_as_input(site);
  Dims shape = site.shape(0);
  for (const int64_t axis : normalized_axes(site)) shape[axis] = 1;
  for (const size_t k : {1, 2}) site.set(k, DType::float32, shape);
}

Values lower_layer_norm(Lowering& site) {
  const Moments moments(widened(site[0]), normalized_axes(site));
  const Value factor = like(moments.variance, 1) / deviation(site, moments.variance);
  const Value scaled = moments.centred * factor * widened(site[1]);
  return {cast_to(site[2] ? scaled + widened(site[2]) : scaled, site.dtype(0)),
          cast_to(moments.centre, DType::float32), cast_to(factor, DType::float32)};
}

Values layer_norm_gradient(const Backprop& back) {
  if (!back.dy[0] || std::count(back.dy.begin(), back.dy.end(), Value()) + 1 < std::ssize(back.dy))
    fail("only its first output has a gradient");
  const Axes axes = normalized_axes(back.site);
  const Moments moments(back[0], axes);
  const Value factor = like(moments.variance, 1) / deviation(back.site, moments.variance);
  const Value normal = moments.centred * factor;
  const Value d_normal = back.dy[0] * back[1];
  return {(d_normal - mean(d_normal, axes) - normal * mean(d_normal * normal, axes)) * factor,
          back.dy[0] * normal, back.dy[0]};
}

constexpr Op kNormalization[] = {
    {"BatchNormalization", {5, 5}, infer_by_channel, lower_batch_norm, "epsilon momentum training_mode", 3},
    {"InstanceNormalization", {3, 3}, infer_by_channel, lower_instance_norm, "epsilon"},
    Op{"LayerNormalization", {2, 3}, infer_layer_norm, lower_layer_norm, "axis epsilon stash_type", 3}.with(
        layer_norm_gradient)};

}  // namespace

Ops normalization_ops() { return kNormalization; }

}  // namespace rondel::ops
