// Cast, whose attribute names a dtype, CastLike, and rondel.Widen, which makes float32 weights of narrow ones
// and any scales.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_cast(Site& site) {
  const DType dtype = site.has(1) ? site.dtype(1) : parse_dtype(site.text("to"));
  if (!is_supported(dtype)) fail("it casts to ", to_string(dtype), ", which graphs do not have");
  site.set(0, dtype, site.shape(0));
  if (dtype == DType::int64 || dtype == DType::int32) site.outputs[0].sizes = site.inputs[0].sizes;
}

Values lower_cast(Lowering& site) { return {cast_to(site[0], site.outputs[0].dtype)}; }

void infer_widen(Site& site) {
  if (site.has(1)) site.need_broadcast(site.shape(1), site.shape(0));
  site.set(0, DType::float32, site.shape(0));
}

// The result stands for a weight, so it keeps the order in memory, and is named as a weight is.
Values lower_widen(Lowering& site) {
  const Axes order = memory_order(site[0]);
  Value wide = cast_to(permuted(site[0], order), DType::float32);
  if (site[1]) wide = wide * permuted(expanded(site[1], site[0].shape), order);
  const auto is_weight = [](const Value& x) { return !x || (x.buffer->weight >= 0 && x.covers_buffer()); };
  if (wide.buffer != site[0].buffer && std::ranges::all_of(site.given, is_weight))
    wide.buffer->weight = site.node.outputs[0];
  return {permuted(wide, inverse_of(order))};
}

constexpr Op kCast[] = {
    Op{"Cast", {1, 1}, infer_cast, lower_cast, "to saturate round_mode"}.with(reshape_gradient),
    {"CastLike", {2, 2}, infer_cast, lower_cast, "saturate round_mode"},
    {.name = "rondel.Widen",
     .inputs = {1, 2},
     .infer = infer_widen,
     .lower = lower_widen,
     .is_costly = true}};

}  // namespace

Ops cast_ops() { return kCast; }

}  // namespace rondel::ops
