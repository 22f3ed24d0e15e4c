// RTNeural's JSON, a list of Keras layers, and GuitarML's, a PyTorch state dict. Signals are [time,
// features].
#include <cmath>

#include "io/amps/common.h"

namespace rondel::amps {
namespace {

ValueId transposed(NetworkBuilder& make, ValueId x) { return make("Transpose", {x}); }

ValueId shaped(NetworkBuilder& make, ValueId x, const Shape& shape) {
  return make("Reshape", {x, make.integers(shape)});
}

// One layer of RTNeural's. Its weights are as Keras has them, with the outputs along the last axis.
struct KerasLayer {
  NetworkBuilder& make;
  Field layer;
  int64_t inputs;
  int64_t outputs;
  std::vector<Field> weights = layer["weights"].items();

  Tensor tensor(size_t index, const Shape& shape) const {
    if (index >= weights.size()) fail("it has ", weights.size(), " weights, expected more");
    return tensor_in(weights[index], shape);
  }
  ValueId weight(size_t index, const Shape& shape) const {
    return make.constant(tensor(index, shape), make.origin.name + ".weights" + std::to_string(index));
  }
  ValueId bias() const {
    return weights.size() < 2 || weights[1].is<std::monostate>() ? graph::kAbsent : weight(1, {outputs});
  }
  // A number that may be in a list of its own.
  int64_t setting(const char* key) const {
    const Field field = layer[key];
    return field.is<Json::Array>() && !field.items().empty() ? size_in(field.items().back())
                                                             : size_or(field, 1);
  }

  ValueId conv(ValueId x) const {
    const std::string padding = layer["padding"].text();
    if (setting("strides") != 1 || padding == "same")
      fail("Rondel reads only causal convolutions with a stride of 1");
    const int64_t groups = setting("groups");
    const Tensor given = tensor(0, {setting("kernel_size"), inputs / groups, outputs});
    const Tensor filters(given.storage(), {outputs, inputs / groups, given.shape()[0]}, DType::float32,
                         {1, outputs, inputs / groups * outputs});
    const ValueId y = causal_conv(make, shaped(make, transposed(make, x), {1, inputs, -1}),
                                  filters.contiguous(), bias(), setting("dilation"), groups);
    return transposed(make, shaped(make, y, {outputs, -1}));
  }

  ValueId recurrent(ValueId x, bool is_lstm) const {
    const std::string activation = layer["activation"].text();
    if (!activation.empty() && activation != "tanh")
      fail("its activation is ", excerpt(activation), ", expected tanh");
    const int64_t gates = (is_lstm ? 4 : 3) * outputs;
    const ValueId w = transposed(make, weight(0, {inputs, gates}));
    const ValueId r = transposed(make, weight(1, {outputs, gates}));
    x = shaped(make, x, {-1, 1, inputs});
    // Keras has the LSTM's gates in PyTorch's order, and the GRU's in ONNX's.
    const ValueId y =
        is_lstm ? recurrent_layer(make, "LSTM", outputs, x,
                                  {w, r, weight(2, {gates}), make.constant(Tensor::zeros({gates}))})
                : make("GRU",
                       {x, shaped(make, w, {1, gates, inputs}), shaped(make, r, {1, gates, outputs}),
                        shaped(make, weight(2, {2, gates}), {1, 2 * gates})},
                       {{"hidden_size", outputs}, {"linear_before_reset", int64_t{1}}});
    return shaped(make, y, {-1, outputs});
  }

  ValueId batch_norm(ValueId x) const {
    const bool is_affine = weights.size() == 4;
    if (!is_affine && weights.size() != 2) fail("it has ", weights.size(), " weights, expected 2 or 4");
    const ValueId mean = weight(is_affine ? 2 : 0, {outputs});
    const ValueId variance = weight(is_affine ? 3 : 1, {outputs});
    const auto filled = [&](float value) {
      return make("Expand", {make.number(value), make.integers({outputs})});
    };
    return make("BatchNormalization",
                {x, is_affine ? weight(0, {outputs}) : filled(1),
                 is_affine ? weight(1, {outputs}) : filled(0), mean, variance},
                {{"epsilon", layer["epsilon"].number()}});
  }

  ValueId activated(ValueId x) const {
    const std::string name = layer["activation"].text();
    constexpr std::pair<std::string_view, const char*> ops[] = {
        {"tanh", "Tanh"}, {"relu", "Relu"}, {"sigmoid", "Sigmoid"}, {"softmax", "Softmax"}, {"elu", "Elu"}};
    for (const auto& [each, op] : ops) {
      if (name == each) return make(op, {x});
    }
    if (!name.empty() && name != "linear")
      fail("the activation ", excerpt(name), " is not one of RTNeural's");
    return x;
  }

  ValueId apply(ValueId x) const {
    const std::string type = layer["type"].text();
    if (type == "dense" || type == "time-distributed-dense")
      return activated(make("Gemm", {x, weight(0, {inputs, outputs}), bias()}));
    if (type == "conv1d") return activated(conv(x));
    if (type == "lstm" || type == "gru") return recurrent(x, type == "lstm");
    if (type != "prelu" && type != "batchnorm" && type != "activation")
      fail("its type is ", excerpt(type),
           ", expected dense, conv1d, gru, lstm, prelu, batchnorm or activation");
    if (inputs != outputs) fail("it has ", outputs, " features, and gets ", inputs);
    if (type == "activation") return activated(x);
    if (type == "batchnorm") return batch_norm(x);
    // Keras keeps a slope for each step unless they are shared, and RTNeural takes the first step's.
    const ValueId slopes = weight(0, {-1, -1});
    return make("PRelu", {x, part_of(make, slopes, 0, 0, 1)});
  }
};

ValueId frames_input(NetworkBuilder& make, int64_t features) {
  return make.input({"input", DType::float32, {{"time", features}}});
}

// Adds the first `count` features of x to y.
ValueId with_skip(NetworkBuilder& make, ValueId y, ValueId x, Field count) {
  return !count || count.integer() == 0 ? y : make("Add", {y, part_of(make, x, 1, 0, size_in(count))});
}

ValueId with_gain(NetworkBuilder& make, ValueId x, Field decibels) {
  if (decibels.number_or(0) == 0) return x;
  if (std::abs(decibels.number()) > 200)
    fail("the model's ", excerpt(decibels.key), " is ", decibels.number(), " dB");
  return make("Mul",
              {x, make("Pow", {make.number(10), make.number(static_cast<float>(decibels.number() / 20))})});
}

// A rate such as "48000" or "48000.0". strtod alone would take "44.1k" for 44.1.
double rate_in(const std::string& text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const std::string_view rest = std::string_view(text).substr(digits);
  if (digits == 0 || !(rest.empty() || (rest[0] == '.' && rest.find_first_not_of('0', 1) == rest.npos)))
    fail("the sample rate is ", excerpt(text), ", expected a whole number of hertz");
  return std::strtod(text.c_str(), nullptr);
}

void set_any_rate(NetworkBuilder& make, std::initializer_list<Field> places) {
  for (const Field rate : places) {
    if (rate.is<int64_t>() || rate.is<double>()) set_rate(make, rate.number());
    if (rate.is<std::string>()) set_rate(make, rate_in(rate.text()));
  }
}

}  // namespace

// AIDA-X's files are these, with a skip connection and gains beside the layers.
ValueId read_rtneural(NetworkBuilder& make, Field file) {
  const auto features_in = [](Field shape) {
    const std::vector<Field> sizes = shape.items();
    if (sizes.empty() || sizes.size() > 3)
      fail("the model's ", excerpt(shape.key), " has ", sizes.size(),
           " axes, expected 1 to 3; Rondel does not read conv2d models");
    return size_in(sizes.back());
  };
  int64_t features = features_in(file["in_shape"]);
  ValueId input = frames_input(make, features);
  // Any other features are the settings of knobs.
  if (file["in_gain"].number_or(0) != 0) {
    const ValueId sound = with_gain(make, part_of(make, input, 1, 0, 1), file["in_gain"]);
    input = make("Concat", {sound, part_of(make, input, 1, 1, features)}, {{"axis", int64_t{1}}});
  }
  ValueId x = input;
  int64_t number = 0;
  for (const Field layer : file["layers"].items()) {
    make.origin.name = make.origin.scope = "layer" + std::to_string(number++);
    try {
      const int64_t outputs = features_in(layer["shape"]);
      x = KerasLayer{make, layer, std::exchange(features, outputs), outputs}.apply(x);
    } catch (const Error& error) {
      fail("layer ", number - 1, ": ", error.what());
    }
  }
  if (number == 0) fail("the model has no layers");
  set_any_rate(make, {file["samplerate"], file["metadata"]["samplerate"]});
  return with_gain(make, with_skip(make, x, input, file["in_skip"]), file["out_gain"]);
}

ValueId read_guitarml(NetworkBuilder& make, Field file) {
  const Field settings = file["model_data"];
  const Field weights = file["state_dict"];
  const std::string unit = settings["unit_type"].text();
  if (settings["model"].text() != "SimpleRNN")
    fail("the model is ", excerpt(settings["model"].text()), ", expected SimpleRNN");
  if (unit != "LSTM" && unit != "GRU" && unit != "RNN")
    fail("the unit is ", excerpt(unit), ", expected LSTM, GRU or RNN");
  const int64_t hidden = size_in(settings["hidden_size"]);
  const int64_t gates = hidden * (unit == "LSTM" ? 4 : unit == "GRU" ? 3 : 1);
  size_t taken = 0;
  const auto weight = [&](const std::string& name, const Shape& shape) {
    ++taken;
    return make.constant(tensor_in(weights[name], shape), name);
  };

  int64_t inputs = size_in(settings["input_size"]);
  const ValueId input = frames_input(make, inputs);
  ValueId x = shaped(make, input, {-1, 1, inputs});
  for (int64_t layer = 0; layer < size_or(settings["num_layers"], 1); ++layer, inputs = hidden) {
    const std::string suffix = "_l" + std::to_string(layer);
    make.origin.name = make.origin.scope = "rec" + suffix;
    x = recurrent_layer(
        make, unit == "RNN" ? "RNN_TANH" : unit.c_str(), hidden, x,
        {weight("rec.weight_ih" + suffix, {gates, inputs}), weight("rec.weight_hh" + suffix, {gates, hidden}),
         weight("rec.bias_ih" + suffix, {gates}), weight("rec.bias_hh" + suffix, {gates})});
  }
  make.origin.name = make.origin.scope = "lin";
  const int64_t outputs = size_in(settings["output_size"]);
  x = make("Gemm",
           {shaped(make, x, {-1, hidden}), weight("lin.weight", {outputs, hidden}),
            weights["lin.bias"] ? weight("lin.bias", {outputs}) : graph::kAbsent},
           {{"transB", int64_t{1}}});
  if (const size_t all = weights.as<Json::Object>("an object").size(); all != taken)
    fail("the state_dict has ", all, " tensors, and the model takes ", taken);
  set_any_rate(make, {settings["sample_rate"], settings["samplerate"]});
  return with_skip(make, x, input, settings["skip"]);
}

}  // namespace rondel::amps
