// The WaveNet of a .nam file: arrays of dilated residual layers, whose activations add up to a head.
//
// Weights are taken in the file's order, which is not that of their use: a layer's FiLMs come after its
// convolutions. So a layer takes all of its weights first.
#include <array>

#include "io/amps/nam.h"

namespace rondel::amps {
namespace {

// The places where a FiLM may scale and shift a signal by a function of the condition, in the order of their
// weights.
enum Film : uint8_t {
  kConvPre,
  kConvPost,
  kMixinPre,
  kMixinPost,
  kActivationPre,
  kActivationPost,
  kResidualPost,
  kHeadPost
};
constexpr const char* kFilmKeys[] = {"conv_pre_film",         "conv_post_film",      "input_mixin_pre_film",
                                     "input_mixin_post_film", "activation_pre_film", "activation_post_film",
                                     "layer1x1_post_film",    "head1x1_post_film"};

// A setting that is given once for a whole array, or as a list with an item for each layer.
Field for_layer(Field setting, size_t layer, size_t layers) {
  if (!setting.is<Json::Array>()) return setting;
  const auto& items = setting.as<Json::Array>("a list");
  if (items.size() != layers)
    fail("the model's ", excerpt(setting.key), " has ", items.size(), " items for ", layers, " layers");
  return {items[layer].as<std::monostate>() != nullptr ? nullptr : &items[layer], setting.key};
}

class Layer {
 public:
  Layer(NamModel& model, Field array, size_t index, size_t count, Signal condition)
      : model_(model), array_(array), index_(index), count_(count), condition_(condition) {}

  // Returns the input of the next layer, and what this one adds to the head.
  std::pair<Signal, Signal> apply(Signal x) {
    const std::string gating = array_["gating_mode"]            ? setting("gating_mode").text()
                               : array_["gated"].flag_or(false) ? "gated"
                                                                : "none";
    if (gating != "none" && gating != "gated" && gating != "blended")
      fail("the gating mode is ", excerpt(gating), ", expected none, gated or blended");
    const int64_t bottleneck = size_or(array_["bottleneck"], x.channels);
    const int64_t width = gating == "none" ? bottleneck : 2 * bottleneck;
    const Field residual = array_["layer1x1"];
    const Field head = array_["head1x1"];
    const bool has_residual = residual["active"].flag_or(true);
    const bool has_head = head["active"].flag_or(false);
    const int64_t head_channels = has_head ? size_in(head["out_channels"]) : bottleneck;

    const Filter filters[] = {
        model_.filter(x.channels, width, true,
                      size_in(setting(array_["kernel_sizes"] ? "kernel_sizes" : "kernel_size")),
                      size_or(array_["groups_input"], 1)),
        model_.filter(condition_.channels, width, false, 1, size_or(array_["groups_input_mixin"], 1)),
        has_residual ? model_.filter(bottleneck, x.channels, true, 1, size_or(residual["groups"], 1))
                     : Filter(),
        has_head ? model_.filter(bottleneck, head_channels, true, 1, size_or(head["groups"], 1)) : Filter()};
    add_films({x.channels, width, condition_.channels, width, width, bottleneck, x.channels, head_channels});

    const Signal filtered =
        film(kConvPost, model_.conv(film(kConvPre, x), filters[0], size_in(setting("dilations"))));
    const Signal mixed = film(kMixinPost, model_.conv(film(kMixinPre, condition_), filters[1]));
    const Signal z = film(kActivationPost,
                          activated(film(kActivationPre, model_.combined("Add", filtered, mixed)), gating));
    if (has_residual) {
      const Signal change = model_.conv(z, filters[2]);
      // The engine applies this FiLM only to a blended layer, though every layer has its weights.
      x = model_.combined("Add", x, gating == "blended" ? film(kResidualPost, change) : change);
    }
    return {x, has_head ? film(kHeadPost, model_.conv(z, filters[3])) : z};
  }

 private:
  Field setting(const char* key) const { return for_layer(array_[key], index_, count_); }

  void add_films(const std::array<int64_t, 8>& channels) {
    for (size_t k = 0; k < channels.size(); ++k) {
      const Field how = array_[kFilmKeys[k]];
      if (!how || (how.is<bool>() && !how.flag()) || !how["active"].flag_or(true)) continue;
      films_[k] = model_.conv(
          condition_, model_.filter(condition_.channels, (how["shift"].flag_or(true) ? 2 : 1) * channels[k],
                                    true, 1, size_or(how["groups"], 1)));
    }
  }

  Signal film(Film place, Signal x) {
    if (!films_[place]) return x;
    const Signal scaled = model_.combined("Mul", x, model_.channels_of(*films_[place], 0, x.channels));
    if (films_[place]->channels == x.channels) return scaled;
    return model_.combined("Add", scaled, model_.channels_of(*films_[place], x.channels, x.channels));
  }

  // The second half of the channels gates the first, or blends it with its own input.
  Signal activated(Signal z, const std::string& gating) {
    if (gating == "none") return model_.activated(z, setting("activation"));
    const Signal first = model_.channels_of(z, 0, z.channels / 2);
    const Signal second = model_.channels_of(z, first.channels, first.channels);
    const Field how = array_["gating_mode"] ? setting("secondary_activation") : Field{};
    const Signal gate =
        how ? model_.activated(second, how) : Signal{model_.make("Sigmoid", {second.value}), second.channels};
    const Signal gated = model_.combined("Mul", model_.activated(first, setting("activation")), gate);
    if (gating == "gated") return gated;
    const Signal rest{model_.make("Sub", {model_.make.number(1), gate.value}), gate.channels};
    return model_.combined("Add", gated, model_.combined("Mul", rest, first));
  }

  NamModel& model_;
  Field array_;
  size_t index_;
  size_t count_;
  Signal condition_;
  std::array<std::optional<Signal>, 8> films_;  // each one's scales, and then any shifts
};

}  // namespace

Signal wavenet(NamModel& model, Signal x) {
  Signal condition = x;
  if (const Field nested = model.config["condition_dsp"]) {
    NamModel conditioner(model.make, nested);
    condition = conditioner.apply(x);
    model.prewarm += conditioner.prewarm;
  }

  std::optional<Signal> head;
  int64_t number = 0;
  for (const Field array : model.config["layers"].items()) {
    const std::string name = "array" + std::to_string(number++);
    if (size_in(array["input_size"]) != x.channels || size_in(array["condition_size"]) != condition.channels)
      fail(name, " takes ", array["input_size"].integer(), " channels and a condition of ",
           array["condition_size"].integer(), ", and gets ", x.channels, " and ", condition.channels);
    const std::string slimming = array["slimmable"]["method"].text();
    if (!slimming.empty() && slimming != "slice_channels_uniform")
      fail("the slimming method ", excerpt(slimming), " is not one that Rondel knows");
    model.enter(name + "/rechannel");
    x = model.conv(x, model.filter(x.channels, size_in(array["channels"]), false));
    const size_t layers = array["dilations"].as<Json::Array>("a list").size();
    for (size_t k = 0; k < layers; ++k) {
      model.enter(name + "/layer" + std::to_string(k));
      const auto [next, skip] = Layer(model, array, k, layers, condition).apply(x);
      x = next;
      head = head ? model.combined("Add", *head, skip) : skip;
    }
    if (layers == 0) fail(name, " has no layers");
    model.enter(name + "/head");
    const Field how = array["head"];
    head = how ? model.conv(*head,
                            model.filter(head->channels, size_in(how["out_channels"]), how["bias"].flag(),
                                         size_in(how["kernel_size"])),
                            size_or(how["head_dilation"], 1))
               : model.conv(*head, model.filter(head->channels, size_in(array["head_size"]),
                                                array["head_bias"].flag()));
  }
  if (!head) fail("the WaveNet has no layers");

  // The scale comes before the last head, and its weight after.
  model.enter("head");
  const Tensor scale = Tensor::zeros({});
  Signal y{model.make("Mul", {head->value, model.make.constant(scale, "head_scale")}), head->channels};
  if (const Field last = model.config["head"]) {
    const std::vector<Field> kernels = last["kernel_sizes"].items();
    if (kernels.empty()) fail("the WaveNet's head has no kernel_sizes");
    for (const Field& kernel : kernels) {
      const int64_t channels = size_in(last[&kernel == &kernels.back() ? "out_channels" : "channels"]);
      y = model.conv(model.activated(y, last["activation"]),
                     model.filter(y.channels, channels, true, size_in(kernel)));
    }
  }
  *scale.data() = *model.take({}).data();
  return y;
}

}  // namespace rondel::amps
