// Neural Amp Modeler's files, as NeuralAmpModelerCore plays them. nam_wavenet.cc has the largest
// architecture.
#include "io/amps/nam.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "plan/size.h"

namespace rondel::amps {
namespace {

// The trainer made only models of this rate before it recorded one.
constexpr double kUsualRate = 48000;
constexpr int64_t kMostPrewarm = 1 << 20;

void check_version(const std::string& version) {
  int minor = 0;
  if (version.starts_with("0.")) std::from_chars(version.data() + 2, version.data() + version.size(), minor);
  if (minor < 5 || minor > 7)
    fail("the .nam file has version ", excerpt(version), ", and Rondel reads 0.5 to 0.7");
}

// A container holds models of several sizes, of which the last is the largest, and the one that is played.
Field playing(Field model) {
  check_version(model["version"].text());
  if (model["architecture"].text() != "SlimmableContainer") return model;
  const std::vector<Field> sizes = model["config"]["submodels"].items();
  if (sizes.empty()) fail("the container has no submodels");
  return playing(sizes.back()["model"]);
}

// A rational function that is near tanh.
ValueId fast_tanh(NetworkBuilder& make, ValueId x) {
  const auto affine = [&](ValueId value, float slope, float offset) {
    return make("Add", {make("Mul", {value, make.number(slope)}), make.number(offset)});
  };
  const ValueId size = make("Abs", {x});
  const ValueId square = make("Mul", {x, x});
  const ValueId above =
      make("Add", {affine(size, 2.45550750702956F, 2.45550750702956F),
                   make("Mul", {affine(size, 0.821226666969744F, 0.893229853513558F), square})});
  const ValueId below = make("Mul", {affine(square, 1, 2.44506634652299F),
                                     make("Mul", {size, affine(size, 0.814642734961073F, 1)})});
  return make("Div", {make("Mul", {x, above}), affine(below, 1, 2.44506634652299F)});
}

void add_metadata(Field entries, Metadata& metadata) {
  for (const auto& [key, value] :
       entries.is<Json::Object>() ? entries.named([](Field each) { return each; }) : ByName<Field>()) {
    if (!value.is<std::monostate>())
      metadata[key] = value.is<std::string>() ? value.text() : json_text(*value.json);
  }
}

}  // namespace

NamModel::NamModel(NetworkBuilder& builder, Field model)
    : make(builder),
      config(playing(model)["config"]),
      model_(playing(model)),
      architecture_(model_["architecture"].text()),
      weights_(tensor_in(model_["weights"], {-1})) {}

int64_t NamModel::input_channels() const { return size_or(config["in_channels"], 1); }

Tensor NamModel::take(const Shape& shape) {
  const int64_t count = plan::product_of(shape);
  if (count > weights_.numel() - taken_)
    fail("the ", architecture_, " has ", weights_.numel(), " weights, and its layers need more");
  taken_ += count;
  return Tensor::borrow(weights_.data() + taken_ - count, shape).clone();
}

void NamModel::enter(const std::string& layer) { make.origin.name = make.origin.scope = layer; }

Filter NamModel::filter(int64_t inputs, int64_t outputs, bool has_bias, int64_t kernel, int64_t groups) {
  if (inputs % groups != 0 || outputs % groups != 0)
    fail(make.origin.name, ": ", groups, " groups do not divide ", inputs, " and ", outputs, " channels");
  const Tensor weights = take({outputs, inputs / groups, kernel});
  return {weights, has_bias ? make.constant(take({outputs}), make.origin.name + ".bias") : graph::kAbsent,
          groups};
}

Signal NamModel::conv(Signal x, const Filter& filter, int64_t dilation) {
  prewarm += (filter.weights.shape()[2] - 1) * dilation;
  if (prewarm > kMostPrewarm) fail("the receptive field is past the limit of ", kMostPrewarm, " samples");
  return {causal_conv(make, x.value, filter.weights, filter.bias, dilation, filter.groups),
          filter.weights.shape()[0]};
}

Signal NamModel::combined(const char* op, Signal a, Signal b) {
  if (a.channels != b.channels)
    fail(make.origin.name, ": it joins ", a.channels, " channels with ", b.channels);
  return {make(op, {a.value, b.value}), a.channels};
}

Signal NamModel::activated(Signal x, Field how) {
  const std::string name = how.is<Json::Object>() ? how["type"].text() : how.text();
  const auto parameter = [&](const char* key, float otherwise) {
    return how[key] ? make.constant(tensor_in(how[key], {})) : make.number(otherwise);
  };
  const auto value = [&]() -> ValueId {
    if (name == "Tanh" || name == "Sigmoid" || name == "Softsign") return make(name, {x.value});
    if (name == "ReLU") return make("Relu", {x.value});
    if (name == "Hardswish") return make("HardSwish", {x.value});
    if (name == "SiLU") return make("Mul", {x.value, make("Sigmoid", {x.value})});
    if (name == "Fasttanh") return fast_tanh(make, x.value);
    if (name == "Hardtanh") return make("Clip", {x.value, make.number(-1), make.number(1)});
    if (name == "PReLU" && how["negative_slopes"] && !how["negative_slope"]) {
      const Tensor slopes = tensor_in(how["negative_slopes"], {x.channels});
      return make("PRelu", {x.value, make.constant({slopes.storage(), {x.channels, 1}, DType::float32})});
    }
    if (name == "PReLU" || name == "LeakyReLU")
      return make("PRelu", {x.value, parameter("negative_slope", 0.01F)});
    if (name != "LeakyHardtanh" && name != "LeakyHardTanh")
      fail("the activation ", excerpt(name), " is not one that Rondel knows");
    const ValueId inside = make("Clip", {x.value, parameter("min_val", -1), parameter("max_val", 1)});
    const ValueId slope = make("Where", {make("Less", {x.value, inside}), parameter("min_slope", 0.01F),
                                         parameter("max_slope", 0.01F)});
    return make("Add", {make("Mul", {make("Sub", {x.value, inside}), slope}), inside});
  }();
  return {value, x.channels};
}

// Each layer has one matrix for its input and its state side by side, a bias, and a first h and c.
Signal NamModel::lstm(Signal x) {
  if (size_in(config["input_size"]) != x.channels)
    fail("the LSTM takes ", config["input_size"].integer(), " inputs, as a parametric model does, and has ",
         x.channels, " channels");
  const int64_t hidden = size_in(config["hidden_size"]);
  ValueId y = make("Transpose", {x.value}, {{"perm", Shape{2, 0, 1}}});
  int64_t inputs = x.channels;
  for (int64_t layer = 0; layer < size_in(config["num_layers"]); ++layer, inputs = hidden) {
    enter("lstm" + std::to_string(layer));
    const ValueId matrix = make.constant(take({4 * hidden, inputs + hidden}), make.origin.name + ".weight");
    const ValueId bias = make.constant(take({4 * hidden}), make.origin.name + ".bias");
    const ValueId h = make.constant(take({1, 1, hidden}));
    const ValueId c = make.constant(take({1, 1, hidden}));
    y = recurrent_layer(
        make, "LSTM", hidden, y,
        {part_of(make, matrix, 1, 0, inputs), part_of(make, matrix, 1, inputs, inputs + hidden), bias,
         make.constant(Tensor::zeros({4 * hidden}))},
        h, c);
  }
  // Half a second, or one block if the rate is not recorded. The engine prewarms in whole blocks, usually
  // of 64.
  const double samples = std::clamp(model_["sample_rate"].number_or(0) / 2, 1.0, double{kMostPrewarm});
  prewarm += round_up(static_cast<int64_t>(samples), 64);
  enter("head");
  return conv({make("Transpose", {y}, {{"perm", Shape{1, 2, 0}}}), hidden},
              filter(hidden, size_or(config["out_channels"], 1), true));
}

Signal NamModel::conv_net(Signal x) {
  const bool has_norm = config["batchnorm"].flag();
  int64_t block = 0;
  for (const Field dilation : config["dilations"].items()) {
    enter("block" + std::to_string(block++));
    x = conv(x, filter(x.channels, size_in(config["channels"]), !has_norm, 2, size_or(config["groups"], 1)),
             size_in(dilation));
    if (has_norm) {
      ValueId parts[4];  // the mean, the variance, the scale and the shift
      for (ValueId& part : parts) part = make.constant(take({x.channels}));
      x.value = make("BatchNormalization", {x.value, parts[2], parts[3], parts[0], parts[1]},
                     {{"epsilon", double{*take({1}).data()}}});
    }
    x = activated(x, config["activation"]);
  }
  enter("head");
  return conv(x, filter(x.channels, size_or(config["out_channels"], 1), true));
}

// An impulse response, whose first weight is for the newest sample.
Signal NamModel::linear(Signal x) {
  if (x.channels != 1 || size_or(config["out_channels"], 1) != 1)
    fail("a Linear model with several channels is not one that Rondel reads");
  enter("linear");
  const Tensor response = take({1, 1, size_in(config["receptive_field"])});
  std::ranges::reverse(response.values());
  return {causal_conv(make, x.value, response,
                      config["bias"].flag() ? make.constant(take({1})) : graph::kAbsent, 1, 1),
          1};
}

Signal NamModel::apply(Signal x) {
  if (x.channels != input_channels())
    fail("the ", architecture_, " takes ", input_channels(), " channels, and gets ", x.channels);
  const Signal y = [&] {
    if (architecture_ == "WaveNet") return wavenet(*this, x);
    if (architecture_ == "LSTM") return lstm(x);
    if (architecture_ == "ConvNet") return conv_net(x);
    if (architecture_ == "Linear") return linear(x);
    fail("the architecture is ", excerpt(architecture_),
         ", expected WaveNet, LSTM, ConvNet, Linear or SlimmableContainer");
  }();
  if (taken_ != weights_.numel())
    fail("the ", architecture_, " has ", weights_.numel(), " weights, and its layers take ", taken_);
  return y;
}

ValueId read_nam(NetworkBuilder& make, Field file) {
  NamModel model(make, file);
  const double rate = file["sample_rate"].number_or(playing(file)["sample_rate"].number_or(kUsualRate));
  set_rate(make, rate == -1 ? kUsualRate : rate);
  add_metadata(playing(file)["metadata"], make.network.metadata);
  add_metadata(file["metadata"], make.network.metadata);

  const int64_t channels = model.input_channels();
  Port port{"input", DType::float32, {{"time"}}};
  if (channels > 1) port.shape->emplace_back(channels);
  model.enter("prewarm");
  const ValueId pads = make.integers({0, 0, 0, 0, 0, 0});
  const ValueId frames = make("Reshape", {make.input(port), make.integers({1, -1, channels})});
  const Signal y =
      model.apply({make("Pad", {make("Transpose", {frames}, {{"perm", Shape{0, 2, 1}}}), pads}), channels});
  make.network.constants.at(pads).tensor.data<int64_t>()[2] = model.prewarm;
  model.enter("prewarm");
  const ValueId sound =
      make("Transpose", {part_of(make, y.value, 2, model.prewarm, INT64_MAX)}, {{"perm", Shape{0, 2, 1}}});
  return make("Reshape", {sound, make.integers(y.channels == 1 ? Shape{-1} : Shape{-1, y.channels})});
}

}  // namespace rondel::amps
