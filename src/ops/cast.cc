// Cast, whose attribute names a dtype; CastLike; and rondel.Widen, which makes float32 weights from
// low-precision ones and any scales and zero points.
#include "ops/common.h"

namespace rondel::ops {
namespace {

void infer_cast(InferenceContext& context) {
  const DType dtype = context.has(1) ? context.dtype(1) : parse_dtype(context.text("to"));
  if (!is_supported(dtype)) fail("it casts to ", to_string(dtype), ", which graphs do not have");
  context.set(0, dtype, context.shape(0));
  if (dtype == DType::int64 || dtype == DType::int32) context.outputs[0].sizes = context.inputs[0].sizes;
}

Values lower_cast(LoweringContext& context) { return {cast_to(context[0], context.outputs[0].dtype)}; }

void infer_widen(InferenceContext& context) {
  for (const size_t k : {1, 2}) {
    if (context.has(k)) context.need_broadcast(context.shape(k), context.shape(0));
  }
  context.set(0, DType::float32, context.shape(0));
}

// The result stands for a weight, so it keeps the input's order in memory, and gets a Buffer::weight id.
Values lower_widen(LoweringContext& context) {
  const Axes order = memory_order(context[0]);
  Value wide = cast_to(permuted(context[0], order), DType::float32);
  const auto beside = [&](const Value& x) {
    return permuted(expanded(cast_to(x, DType::float32), context[0].shape), order);
  };
  const auto is_zero = [](double value) { return value == 0; };
  if (context[2] && !(context[2].is_constant() && std::ranges::all_of(context.reals(2), is_zero)))
    wide = wide - beside(context[2]);
  if (context[1]) wide = wide * beside(context[1]);
  const auto is_weight = [](const Value& x) { return !x || (x.buffer->weight >= 0 && x.covers_buffer()); };
  if (wide.buffer != context[0].buffer && std::ranges::all_of(context.given, is_weight))
    wide.buffer->weight = context.node.outputs[0];
  return {permuted(wide, inverse_of(order))};
}

AxisEffect cast_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  return input == 0 ? along_elements(context, input, place) : AxisEffect{Reach::own};
}

constexpr Op kCast[] = {{.name = "Cast",
                         .inputs = {1, 1},
                         .infer = infer_cast,
                         .lower = lower_cast,
                         .along = along_elements,
                         .attributes = "to saturate round_mode",
                         .reads_half = true,
                         .gradient = reshape_gradient},
                        {.name = "CastLike",
                         .inputs = {2, 2},
                         .infer = infer_cast,
                         .lower = lower_cast,
                         .along = cast_along,
                         .attributes = "saturate round_mode",
                         .reads_half = true},
                        {.name = "rondel.Widen",
                         .inputs = {1, 3},
                         .infer = infer_widen,
                         .lower = lower_widen,
                         .along = along_elements,
                         .is_costly = true,
                         .reads_half = true}};

}  // namespace

Ops cast_ops() { return kCast; }

}  // namespace rondel::ops
