// ONNX Runtime's own ops, in terms of standard ones. Planning fuses those again where that pays.
#include <algorithm>

#include "io/onnx/rewriter.h"

namespace rondel::onnx {
namespace {

using graph::kAbsent;
using Settings = ByName<Attribute>;

// The node's attributes, without those of its fused activation.
Settings own_settings(const Rewriter& make) {
  Settings settings = make.node.attributes;
  std::erase_if(settings, [](const auto& entry) { return entry.first.starts_with("activation"); });
  return settings;
}

ValueId plus(Rewriter& make, ValueId x, ValueId addend) {
  return addend == kAbsent ? x : make("Add", {x, addend});
}

// Applies the activation that the node names. `settings` has its parameters.
ValueId activated(Rewriter& make, ValueId x, const Settings& settings) {
  constexpr std::string_view known[] = {"Elu",      "HardSigmoid", "HardSwish",      "LeakyRelu",
                                        "Relu",     "Selu",        "Sigmoid",        "Softplus",
                                        "Softsign", "Tanh",        "ThresholdedRelu"};
  const std::string name = make.attributes.text("activation");
  if (name.empty()) return x;
  if (std::ranges::count(known, name) == 0) fail("the activation ", excerpt(name), " is not supported");
  return make(name, {x}, settings);
}

ValueIds fused_gemm(Rewriter& make) {
  constexpr std::string_view prefix = "activation_";
  Settings parameters;
  for (const auto& [name, value] : make.node.attributes) {
    if (name.starts_with(prefix)) parameters[name.substr(prefix.size())] = value;
  }
  return {activated(make, make("Gemm", make.node.inputs, own_settings(make)), parameters)};
}

ValueIds fused_conv(Rewriter& make) {
  const ValueId y = plus(make, make("Conv", {make[0], make[1], make[2]}, own_settings(make)), make[3]);
  const std::vector<double> numbers = make.attributes.list<double>("activation_params");
  const std::string name = make.attributes.text("activation");
  if (name == "Clip" && numbers.size() == 2)
    return {make("Clip", {y, make.constant(numbers[0]), make.constant(numbers[1])})};
  Settings parameters;
  for (size_t k = 0; name != "HardSwish" && k < numbers.size(); ++k)
    parameters[k == 0 ? "alpha" : "beta"] = numbers[k];
  return {activated(make, y, parameters)};
}

ValueIds fused_matmul(Rewriter& make) {
  const auto operand = [&](size_t input, const char* transposes, const char* transposes_batch) {
    ValueId x = make.needed(input);
    // The first axis goes to the last place but one.
    if (make.attributes.integer(transposes_batch, 0) != 0)
      x = make("Einsum", {x}, {{"equation", "i...j->...ij"}});
    if (make.attributes.integer(transposes, 0) != 0) x = make("Einsum", {x}, {{"equation", "...ij->...ji"}});
    return x;
  };
  const ValueId y =
      make("MatMul", {operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")});
  const double alpha = make.attributes.real("alpha", 1);
  return {alpha == 1 ? y : make("Mul", {y, make.like(y, alpha)})};
}

ValueIds bias_gelu(Rewriter& make) { return {make("Gelu", {plus(make, make.needed(0), make[1])})}; }

ValueIds fast_gelu(Rewriter& make) {
  return {make("Gelu", {plus(make, make.needed(0), make[1])}, {{"approximate", "tanh"}})};
}

ValueIds quick_gelu(Rewriter& make) {
  return {make("Swish", {make.needed(0)}, {{"alpha", make.attributes.real("alpha", 1.702F)}})};
}

// The last output is the sum that was normalised.
ValueIds skip_layer_norm(Rewriter& make) {
  const ValueId sum = plus(make, make("Add", {make.needed(0), make.needed(1)}), make[4]);
  ValueIds outputs = make.add("LayerNormalization", {sum, make.needed(2), make[3]},
                              {{"epsilon", make.attributes.real("epsilon", 1e-12F)}}, 3)
                         .outputs;
  outputs.push_back(sum);
  return outputs;
}

ValueIds rms_norm(Rewriter& make) {
  return {make("RMSNormalization", make.node.inputs, make.node.attributes)};
}

// The inputs are a, b, their zero points and their scales.
ValueId scaled_integer_matmul(Rewriter& make, const ValueIds& inputs) {
  const ValueId sums =
      make("CastLike", {make("MatMulInteger", {inputs.begin(), inputs.begin() + 4}), inputs[4]});
  return make("Mul", {sums, make("Mul", {inputs[4], inputs[5]})});
}

ValueIds matmul_integer_to_float(Rewriter& make) {
  return {plus(
      make, scaled_integer_matmul(make, {make[0], make[1], make[4], make[5], make.needed(2), make.needed(3)}),
      make[6])};
}

ValueIds dynamic_quantize_matmul(Rewriter& make) {
  const ValueIds a = make.add("DynamicQuantizeLinear", {make.needed(0)}, {}, 3).outputs;
  return {
      plus(make, scaled_integer_matmul(make, {a[0], make[1], a[2], make[3], a[1], make.needed(2)}), make[4])};
}

// An LSTM in the precision int8. The weights are [directions, inputs, gates], and their scales and zero
// points are one for each direction, or for each direction and gate.
ValueIds dynamic_quantize_lstm(Rewriter& make) {
  const auto weights = [&](size_t codes, size_t scale) {
    const ValueId shape = make.constant(Shape{0, -1, 1});
    const ValueId values = make("Transpose", {make.needed(codes)}, {{"perm", Shape{0, 2, 1}}});
    return make("rondel.Widen", {values, make("Reshape", {make.needed(scale), shape}),
                                 make("Reshape", {make.needed(scale + 1), shape})});
  };
  graph::Node& lstm =
      make.add("LSTM", {make[0], weights(1, 8), weights(2, 10), make[3], make[4], make[5], make[6], make[7]},
               make.node.attributes, 3);
  lstm.precision = Precision::int8;
  return lstm.outputs;
}

// The real values of the codes at this input, which is followed by their scale and zero point.
ValueId dequantized(Rewriter& make, size_t input) {
  return make("DequantizeLinear", {make.needed(input), make.needed(input + 1), make[input + 2]});
}

// The codes of y, whose scale and zero point are at this input. They have the dtype of `codes`.
ValueId quantized(Rewriter& make, ValueId y, size_t input, ValueId codes) {
  const ValueId zero = make[input + 1] == kAbsent ? make.like(codes, 0) : make[input + 1];
  return make("QuantizeLinear", {y, make.needed(input), zero});
}

// QLinearAdd and its like: the op that the rest of the name gives, between real values.
template <size_t Operands>
ValueIds qlinear(Rewriter& make) {
  if (make.attributes.integer("channels_last", 0) != 0) fail("channels_last is not supported");
  Settings settings = make.node.attributes;
  std::erase_if(settings, [](const auto& entry) { return entry.first == "channels_last"; });
  ValueIds operands;
  for (size_t k = 0; k < Operands; ++k) operands.push_back(dequantized(make, 3 * k));
  const std::string_view op =
      make.node.op.substr(make.node.op.find("QLinear") + std::string_view("QLinear").size());
  return {quantized(make, make(op, operands, settings), 3 * Operands, make[0])};
}

ValueIds qlinear_softmax(Rewriter& make) {
  const int64_t axis = make.attributes.integer("axis", -1);
  const ValueId x = dequantized(make, 0);
  if (make.attributes.integer("opset") >= 13)
    return {quantized(make, make("Softmax", {x}, {{"axis", axis}}), 3, make[0])};
  const ValueId rows = make("Softmax", {make("Flatten", {x}, {{"axis", axis}})});
  return {quantized(make, make("Reshape", {rows, make("Shape", {x})}), 3, make[0])};
}

ValueIds qlinear_concat(Rewriter& make) {
  ValueIds parts;
  for (size_t k = 2; k < make.node.inputs.size(); k += 3) parts.push_back(dequantized(make, k));
  return {quantized(make, make("Concat", parts, make.node.attributes), 0, make.needed(2))};
}

ValueIds qlinear_where(Rewriter& make) {
  return {quantized(make, make("Where", {make.needed(0), dequantized(make, 1), dequantized(make, 4)}), 7,
                    make[1])};
}

// The bias is in the units of the integer sums. Without a scale for it, the result stays real.
ValueIds quantized_gemm(Rewriter& make) {
  const auto operand = [&](size_t input, const char* transposes) {
    return make.attributes.integer(transposes, 0) != 0 ? make("Transpose", {make.needed(input)})
                                                       : make.needed(input);
  };
  const ValueId sums = make("MatMulInteger", {operand(0, "transA"), operand(3, "transB"), make[2], make[5]});
  const ValueId scale = make("Mul", {make("Mul", {make.needed(1), make.needed(4)}),
                                     make.constant(make.attributes.real("alpha", 1))});
  const ValueId y = make("Mul", {make.cast(plus(make, sums, make[6]), DType::float32), scale});
  return {make[7] == kAbsent ? y : quantized(make, y, 7, make[0])};
}

// Standard ops that ONNX Runtime's quantiser also writes in its own domain.
ValueIds as_standard(Rewriter& make) { return {make(make.node.op, make.node.inputs, make.node.attributes)}; }

constexpr Rewrite kContrib[] = {
    {"com.microsoft.BiasGelu", bias_gelu},
    {"com.microsoft.DequantizeLinear", as_standard, "axis"},
    {"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.FastGelu", fast_gelu},
    {"com.microsoft.FusedConv", fused_conv,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.FusedGemm", fused_gemm,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", fused_matmul, "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.Gelu", bias_gelu},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.QGemm", quantized_gemm, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", qlinear<2>},
    {"com.microsoft.QLinearAveragePool", qlinear<1>,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", qlinear_concat, "axis"},
    {"com.microsoft.QLinearGlobalAveragePool", qlinear<1>, "channels_last"},
    {"com.microsoft.QLinearLeakyRelu", qlinear<1>, "alpha"},
    {"com.microsoft.QLinearMul", qlinear<2>},
    {"com.microsoft.QLinearSigmoid", qlinear<1>},
    {"com.microsoft.QLinearSoftmax", qlinear_softmax, "axis opset"},
    {"com.microsoft.QLinearWhere", qlinear_where},
    {"com.microsoft.QuantizeLinear", as_standard, "axis"},
    {"com.microsoft.QuickGelu", quick_gelu, "alpha"},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm, "epsilon"},
    {"SimplifiedLayerNormalization", rms_norm, "axis epsilon stash_type"}};

}  // namespace

std::span<const Rewrite> contrib_rewrites() { return kContrib; }

}  // namespace rondel::onnx
