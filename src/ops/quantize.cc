// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include "ops/quantize.h"

namespace rondel::ops {
namespace {

// Checks that the scale and the zero point are one value, a vector along `axis`, or blocks along it.
void check_scales(InferenceContext& context) {
  if (!is_floating(context.dtype(1))) fail("the scale is ", to_string(context.dtype(1)), ", expected floats");
  if (context.has(2))
    context.same(product(context.shape(2)), product(context.shape(1)),
                 "the numbers of zero points and of scales");
  const int64_t block = context.integer("block_size", 0);
  context.need_at_least(block, 0, "block_size");
  if (block == 0 && product(context.shape(1)) == 1) return;
  const int64_t axis = checked_axis(context.integer("axis", 1), context.rank(0));
  Dims expected = block == 0 ? Dims{context.shape(0)[axis]} : context.shape(0);
  if (block > 0) expected[axis] = (expected[axis] + (block - 1)) / block;
  for (size_t k = 0; k < expected.size(); ++k)
    context.same(context.shape(1, std::ssize(expected))[k], expected[k],
                 "a size of the scales and what the input needs");
}

// The scale or the zero point, in a shape that broadcasts to the input's.
Value spread_over_input(LoweringContext& context, size_t input) {
  if (!context[input]) return {};
  if (context[1].numel() == 1) return reshaped(context[input], {});
  const Value values = reshaped(context[input], context[1].shape);
  const int64_t axis = checked_axis(context.integer("axis", 1), context.rank(0));
  const int64_t block = context.integer("block_size", 0);
  if (block == 0) return along(values, axis, context.rank(0));
  const Value positions = counting(context.builder, context[0].shape[axis]);
  return taken(values, axis, positions / size_like(positions, block));
}

void infer_quantize(InferenceContext& context) {
  check_scales(context);
  const DType dtype =
      context.has(2) ? context.dtype(2) : dtype_attribute(context, "output_dtype", DType::uint8);
  if (is_floating(dtype) || dtype == DType::bool_ || item_size(dtype) > 2)
    fail("the result would be ", to_string(dtype), ", expected integers of 8 or 16 bits");
  context.set(0, dtype, context.shape(0));
}

Values lower_quantize(LoweringContext& context) {
  const Value scaled =
      cast_to(context[0], DType::float32) / cast_to(spread_over_input(context, 1), DType::float32);
  return {quantized(scaled, spread_over_input(context, 2), context.outputs[0].dtype)};
}

void infer_dequantize(InferenceContext& context) {
  check_scales(context);
  context.need_one_dtype({0, 2});
  context.set(0, dtype_attribute(context, "output_dtype", context.dtype(1)), context.shape(0));
}

Values lower_dequantize(LoweringContext& context) {
  const Value scale = spread_over_input(context, 1);
  return {cast_to(without_zero(context[0], spread_over_input(context, 2), scale.dtype) * scale,
                  context.outputs[0].dtype)};
}

AxisEffect quantize_along(InferenceContext& /*context*/, size_t input, const AxisPlace& place) {
  return apart_if(input == 0, place);
}

void infer_dynamic_quantize(InferenceContext& context) {
  if (working_type(context.dtype(0)) != DType::float32)
    fail("the input is ", to_string(context.dtype(0)), ", expected float32");
  context.set(0, DType::uint8, context.shape(0));
  context.set(1, DType::float32, {});
  context.set(2, DType::uint8, {});
}

// The range is widened to hold 0. As in ONNX Runtime, an input of zeros gets the scale 1.
Values lower_dynamic_quantize(LoweringContext& context) {
  const Value& x = context[0];
  const Value in_memory = permuted(x, memory_order(x));
  const auto extreme = [&](Function function) {
    return map(function, {reshaped(reduced(function, in_memory, first_axes(x.rank())), {}), like(x, 0)});
  };
  const Value least = extreme(Function::minimum);
  const Value range = extreme(Function::maximum) - least;
  const Value scale = where(range, range / like(x, 255), like(x, 1));
  const Value zero = quantized(like(x, 0) - least / scale, {}, DType::uint8);
  return {quantized(x / scale, zero, DType::uint8), scale, zero};
}

constexpr Op kQuantize[] = {{.name = "QuantizeLinear",
                             .inputs = {2, 3},
                             .infer = infer_quantize,
                             .lower = lower_quantize,
                             .along = quantize_along,
                             .attributes = "axis block_size output_dtype saturate"},
                            {.name = "DequantizeLinear",
                             .inputs = {2, 3},
                             .infer = infer_dequantize,
                             .lower = lower_dequantize,
                             .along = quantize_along,
                             .attributes = "axis block_size output_dtype"},
                            {.name = "DynamicQuantizeLinear",
                             .inputs = {1, 1},
                             .infer = infer_dynamic_quantize,
                             .lower = lower_dynamic_quantize,
                             .along = along_none,
                             .outputs = 3}};

}  // namespace

Value quantized(const Value& scaled, const Value& zero, DType dtype) {
  const auto levels = static_cast<float>(int64_t{1} << (8 * item_size(dtype)));
  const float least = dtype_info(dtype).kind == DTypeKind::signed_integer ? -levels / 2 : 0;
  const Value whole = map(Function::round, {scaled});
  return cast_to(
      map(Function::clamp, {zero ? whole + cast_to(zero, DType::float32) : whole}, least, least + levels - 1),
      dtype);
}

Value without_zero(const Value& x, const Value& zero, DType wide) {
  return zero ? cast_to(x, wide) - cast_to(zero, wide) : cast_to(x, wide);
}

Ops quantize_ops() { return kQuantize; }

}  // namespace rondel::ops
