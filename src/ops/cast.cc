// Cast, whose attribute names a dtype, and CastLike.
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

constexpr Op kCast[] = {
    Op{"Cast", {1, 1}, infer_cast, lower_cast, "to saturate round_mode"}.with(reshape_gradient),
    {"CastLike", {2, 2}, infer_cast, lower_cast, "saturate round_mode"}};

}  // namespace

Ops cast_ops() { return kCast; }

}  // namespace rondel::ops
