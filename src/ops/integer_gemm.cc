// Matmuls and convolutions of 8-bit integers, whose sums are exact: MatMulInteger and ConvInteger, and
// QLinearMatMul and QLinearConv, which quantise those sums again.
#include "ops/quantize.h"
#include "ops/sliding.h"

namespace rondel::ops {
namespace {

// Where an op has each of its inputs.
struct IntegerInputs {
  size_t x;
  size_t x_zero;
  size_t w;
  size_t w_zero;
};
constexpr IntegerInputs kInteger{0, 2, 1, 3};
constexpr IntegerInputs kQLinear{0, 2, 3, 5};
enum QLinearInput : uint8_t { kXScale = 1, kWScale = 4, kYScale = 6, kYZero, kIntegerBias };

constexpr int64_t kExactInFloat32 = (1 << 24) / (255 * 255);  // the most terms in such a sum

// For what the integer kernels do not take, such as weights that vary. The sums are still exact.
Value matmul_in_floats(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero) {
  const DType wide = a.shape.back() <= kExactInFloat32 ? DType::float32 : DType::float64;
  const Value sums = batched_matmul(without_zero(a, a_zero, wide), without_zero(b, b_zero, wide));
  return cast_to(wide == DType::float32 ? sums : cast_to(sums, DType::int64), DType::int32);
}

const IntegerInputs& inputs_of(const InferenceContext& context) {
  return context.node.op.starts_with("QLinear") ? kQLinear : kInteger;
}

// Checks the inputs' dtypes, and returns the result's.
DType integer_result(InferenceContext& context) {
  const IntegerInputs& at = inputs_of(context);
  const bool is_requantized = &at == &kQLinear;
  for (const size_t k : {at.x, at.w, is_requantized ? size_t{kYZero} : at.x}) {
    if (context.dtype(k) != DType::int8 && context.dtype(k) != DType::uint8)
      fail("input ", k, " is ", to_string(context.dtype(k)), ", expected int8 or uint8");
  }
  context.need_one_dtype({at.x, at.x_zero});
  context.need_one_dtype({at.w, at.w_zero});
  if (!is_requantized) return DType::int32;
  need_one_value(context, kYScale);
  need_one_value(context, kYZero);
  return context.dtype(kYZero);
}

// A scale or a zero point: a scalar if it is one value, and else a vector of `count`.
Value scalar_or_vector(LoweringContext& context, size_t input, Size count, DType dtype) {
  if (!context[input]) return context.builder.scalar(0, dtype);
  const Size numel = context[input].numel();
  if (numel != 1) context.same(numel, count, "the numbers of scales or zero points and of channels");
  return reshaped(context[input], numel == 1 ? Sizes() : Sizes{count});
}

Value requantized(LoweringContext& context, const Value& sums, const Value& x_scale, const Value& w_scale) {
  const auto real = [](const Value& x) { return cast_to(x, DType::float32); };
  const Value factor = real(x_scale) * real(w_scale) / real(reshaped(context[kYScale], {}));
  return quantized(real(sums) * factor, reshaped(context[kYZero], {}), context.dtype(kYZero));
}

void infer_integer_matmul(InferenceContext& context) {
  context.set(0, integer_result(context), matmul_shape(context, inputs_of(context).x, inputs_of(context).w));
}

Values lower_integer_matmul(LoweringContext& context) {
  const IntegerInputs& at = inputs_of(context);
  const Value a = context.rank(at.x) == 1 ? unsqueezed(context[at.x], 0) : context[at.x];
  const Value b = context.rank(at.w) == 1 ? unsqueezed(context[at.w], 1) : context[at.w];
  // A scale or a zero point is one value, one for each row of a or column of b, or has its operand's rank.
  const auto beside = [&](const Value& operand, size_t input, bool by_row) {
    if (context[input] && context.rank(input) > 1 && context[input].numel() != 1) {
      Dims shape(operand.shape.begin(), operand.shape.end());
      shape.end()[by_row ? -1 : -2] = 1;
      context.need_broadcast(context.shape(input), shape);
      return context[input];
    }
    const Value values =
        scalar_or_vector(context, input, operand.shape.end()[by_row ? -2 : -1], operand.dtype);
    return by_row && values.rank() == 1 ? unsqueezed(values, 1) : values;
  };
  const Value a_zero = beside(a, at.x_zero, true);
  const Value b_zero = beside(b, at.w_zero, false);
  Value sums;
  if (b.rank() == 2 && b.is_constant() && b_zero.is_constant() && b_zero.rank() <= 1 && a_zero.rank() == 0) {
    sums = integer_matmul(a, a_zero, b, b_zero);
  } else {
    sums = matmul_in_floats(a, a_zero, b, b_zero);
  }
  if (&at == &kQLinear)
    sums = requantized(context, sums, beside(a, kXScale, true), beside(b, kWScale, false));
  return {reshaped(sums, context.output_shape())};
}

AxisEffect integer_matmul_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const IntegerInputs& at = inputs_of(context);
  if (input != at.x && input != at.w) return {Reach::all};
  return matmul_effect(context, input, at.x + at.w - input, place);
}

void infer_integer_conv(InferenceContext& context) {
  const IntegerInputs& at = inputs_of(context);
  need_one_value(context, at.x_zero);
  if (&at == &kQLinear) need_one_value(context, kXScale);
  context.set(0, integer_result(context), convolved_shape(context, at.w, kIntegerBias, false));
}

// The windows of x [batch, channels, spatial axes...], padded with `zero`, as a view [batch, output axes...,
// kernel axes..., channels].
Value integer_windows(const Value& x, const Value& zero, const Sliding& sliding) {
  const auto count = std::ssize(sliding.axes);
  Value padded = dense(moved_axis(x, 1, count + 1));
  for (int64_t a = 0; a < count; ++a) {
    const ConvAxis& axis = sliding.axes[a];
    const auto margin = [&](Size size) { return expanded(zero, sliced(padded, 1 + a, 0, size).shape); };
    const Size reach = axis.reach();
    padded = dense(
        concatenated({margin(axis.pad), padded, margin(max(reach - axis.pad - x.shape[2 + a], 0))}, 1 + a));
  }
  Value windows = padded;
  for (int64_t a = 0; a < count; ++a) {
    const ConvAxis& axis = sliding.axes[a];
    windows = sliced(windows, 1 + a, 0, axis.output, axis.stride);
    windows.shape.insert(windows.shape.end() - 1, axis.kernel);
    windows.strides.insert(windows.strides.end() - 1, padded.strides[1 + a] * axis.dilation);
  }
  return windows;
}

Value integer_conv_sums(LoweringContext& context, const IntegerInputs& at) {
  const Value& x = context[at.x];
  const Value& w = context[at.w];
  const int64_t groups = context.integer("group", 1);
  const int64_t last = x.rank() - 1;
  const Value x_zero = scalar_or_vector(context, at.x_zero, 1, x.dtype);
  const Value w_zero = expanded(scalar_or_vector(context, at.w_zero, w.shape[0], w.dtype), {w.shape[0]});
  const Sliding sliding = sliding_of(filter_axes(context, at.w, false), false);
  if (product_of(context.output_shape()) == 0)
    return filled(context.builder, 0, {DType::int32, context.output_shape()});
  const Size depth = w.numel_of(1, w.rank());
  const Size outputs = w.shape[0] / groups;
  // The float32 kernels suit narrow groups. Winograd's, which would round, take only one group.
  if (groups > 1 && depth <= kExactInFloat32) {
    const Value filters = without_zero(w, along(w_zero, 0, w.rank()), DType::float32);
    return cast_to(
        convolved(without_zero(x, x_zero, DType::float32), in_groups(filters, groups), {}, sliding),
        DType::int32);
  }
  Sizes rows = context.output_shape();
  rows.erase(rows.begin() + 1);
  rows.push_back(depth);
  Values parts;
  for (int64_t g = 0; g < groups; ++g) {
    const Value left =
        reshaped(integer_windows(sliced(x, 1, w.shape[1] * g, w.shape[1]), x_zero, sliding), rows);
    const Value right =
        moved_axis(reshaped(moved_axis(sliced(w, 0, outputs * g, outputs), 1, last), {outputs, depth}), 0, 1);
    const Value zero = sliced(w_zero, 0, outputs * g, outputs);
    parts.push_back(right.is_constant() && zero.is_constant() ? integer_matmul(left, x_zero, right, zero)
                                                              : matmul_in_floats(left, x_zero, right, zero));
  }
  return moved_axis(concatenated(parts, last), last, 1);
}

Values lower_integer_conv(LoweringContext& context) {
  const IntegerInputs& at = inputs_of(context);
  const Sizes shape = context.output_shape();
  if (product_of(shape) == 0) return {filled(context.builder, 0, {context.outputs[0].dtype, shape})};
  Value sums = integer_conv_sums(context, at);
  if (&at == &kInteger) return {sums};
  if (context[kIntegerBias]) sums = sums + along(context[kIntegerBias], 1, sums.rank());
  const Value w_scale = scalar_or_vector(context, kWScale, shape[1], DType::float32);
  return {requantized(context, sums, reshaped(context[kXScale], {}),
                      w_scale.rank() == 0 ? w_scale : along(w_scale, 1, sums.rank()))};
}

AxisEffect integer_conv_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  if (input != 0 || place.axis == 1) return {Reach::all};
  return sliding_along(context, filter_axes(context, inputs_of(context).w, false), place);
}

constexpr Op integer_matmul_op(std::string_view name, Interval inputs) {
  return {.name = name,
          .inputs = inputs,
          .infer = infer_integer_matmul,
          .lower = lower_integer_matmul,
          .along = integer_matmul_along,
          .is_costly = true};
}

constexpr Op integer_conv_op(std::string_view name, Interval inputs) {
  return {.name = name,
          .inputs = inputs,
          .infer = infer_integer_conv,
          .lower = lower_integer_conv,
          .along = integer_conv_along,
          .attributes = "auto_pad dilations group kernel_shape pads strides",
          .is_costly = true};
}

constexpr Op kQuantized[] = {integer_matmul_op("MatMulInteger", {2, 4}),
                             integer_matmul_op("QLinearMatMul", {8, 8}),
                             integer_conv_op("ConvInteger", {2, 4}), integer_conv_op("QLinearConv", {8, 9})};

}  // namespace

Ops integer_gemm_ops() { return kQuantized; }

}  // namespace rondel::ops
