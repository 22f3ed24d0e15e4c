// rondel.Recurrent: a stack of layers as rondel::Rnn has it, with every variant. Time comes first.
#include "ops/recurrent.h"
#include "rnn/config.h"

namespace rondel::ops {
namespace {

// The weights follow weight_infos. All between them and x may be left out; dropout needs `random`.
namespace stack_input {
enum : uint8_t { kX, kH, kC, kLengths, kResets, kRandom, kWeights };
}
namespace stack_output {
enum : uint8_t { kY, kH, kC, kCSequence, kRandom, kTape };
}

RnnConfig config_of(Site& site) {
  const Dim input = site.shape(stack_input::kWeights, 2)[1];
  if (!input.is_number()) throw Unknown();
  const bool drops = site.has(stack_input::kRandom);
  const RnnConfig config{.mode = parse_rnn_mode(site.text("mode")),
                         .input_size = input.number(),
                         .hidden_size = site.integer("hidden_size"),
                         .num_layers = site.integer("num_layers", 1),
                         .bias = site.integer("bias", 1) != 0,
                         .dropout = drops ? site.real("dropout", 0) : 0,
                         .bidirectional = site.integer("bidirectional", 0) != 0,
                         .proj_size = site.integer("proj_size", 0),
                         .layer_norm = site.integer("layer_norm", 0) != 0,
                         .recurrent_dropout = drops ? site.real("recurrent_dropout", 0) : 0};
  validate(config);
  if (config.num_layers > kMaxGraphRnnLayers)
    fail("num_layers is ", config.num_layers, ", and the limit for one node is ", kMaxGraphRnnLayers);
  return config;
}

void infer_stack(Site& site) {
  using stack_input::kResets;
  using stack_input::kWeights;
  const RnnConfig config = config_of(site);
  const Dims x = site.shape(stack_input::kX, 3);
  const auto expect = [&](size_t input, const Dims& shape, const std::string& name,
                          DType dtype = DType::float32) {
    if (!site.has(input)) return;
    if (site.dtype(input) != dtype)
      fail(name, " is ", to_string(site.dtype(input)), ", expected ", to_string(dtype));
    const std::string what = "a size of " + name + " and what the layer needs";
    for (size_t axis = 0; axis < shape.size(); ++axis)
      site.same(site.shape(input, std::ssize(shape))[axis], shape[axis], what.c_str());
  };
  const std::vector<RnnWeightInfo> infos = weight_infos(config);
  site.same(std::ssize(site.inputs) - kWeights, std::ssize(infos),
            "the number of weights and what the layer needs");
  for (size_t k = 0; k < infos.size(); ++k)
    expect(kWeights + k, {infos[k].shape.begin(), infos[k].shape.end()}, infos[k].name);
  const Dims h{unit_count(config), x[1], config.state_size()};
  const Dims c{unit_count(config), x[1], layer_shape(config, 0).c_size()};
  expect(stack_input::kX, {x[0], x[1], config.input_size}, "x");
  expect(stack_input::kH, h, "h");
  expect(stack_input::kC, c, "c");
  expect(stack_input::kLengths, {x[1]}, "lengths", DType::int64);
  expect(kResets, {x[0], x[1]}, "resets", DType::bool_);

  site.set(stack_output::kY, DType::float32, {x[0], x[1], config.output_size()});
  site.set(stack_output::kH, DType::float32, h);
  site.set(stack_output::kC, DType::float32, c);
  site.set(stack_output::kCSequence, DType::float32, {x[0], x[1], c[2] * config.directions()});
  site.set(stack_output::kRandom, DType::uint64,
           site.has(stack_input::kRandom) ? random_shape(site, stack_input::kRandom) : Dims{2});
  site.set(stack_output::kTape, DType::float32, {x[0] * x[1], tape_width(config)});
}

StackCall call_of(Lowering& site) {
  const RnnConfig config = config_of(site);
  const Value& x = site[stack_input::kX];
  const auto state = [&](size_t input, int64_t width) {
    return site[input] ? site[input] : expanded(like(x, 0), {unit_count(config), x.shape[1], width});
  };
  const auto weights = [&site, each = (std::ssize(site.given) - stack_input::kWeights) /
                                      unit_count(config)](int64_t unit) {
    const auto first = site.given.begin() + stack_input::kWeights + unit * each;
    return Values(first, first + each);
  };
  const Value& lengths = site[stack_input::kLengths];
  return {config,
          x,
          state(stack_input::kH, config.state_size()),
          config.mode == RnnMode::LSTM ? state(stack_input::kC, config.hidden_size) : Value(),
          lengths ? checked_lengths(lengths, x.shape[0], "lengths") : lengths,
          site[stack_input::kResets],
          site[stack_input::kRandom],
          weights,
          weights};
}

Values lower_stack(Lowering& site) {
  const StackCall call = call_of(site);
  const StackOutputs made = call.x.numel() == 0
                                ? StackOutputs{{}, call.h, call.c, {}, call.random}
                                : fused_stack(call, call.c && site.wants(stack_output::kCSequence),
                                              site.wants(stack_output::kTape));
  Values results{made.y, made.h, made.c, made.c_sequence, made.random, made.tape};
  for (size_t k = 0; k < site.outputs.size(); ++k) {
    if (product_of(site.output_shape(k)) == 0) results[k] = expanded(like(call.x, 0), site.output_shape(k));
  }
  return results;
}

Values stack_gradient(const Backprop& back) {
  if (back.y.size() <= stack_output::kTape) fail("the tape is missing");
  const StackCall call = call_of(back.site);
  const Values& dy = back.dy;
  Values gradients;
  for (const Value& x : back.site.given) gradients.push_back(x ? expanded(like(x, 0), x.shape) : x);
  if (call.x.numel() == 0) {
    for (const size_t k : {stack_input::kH, stack_input::kC}) gradients[k] = dy[k] ? dy[k] : gradients[k];
    return gradients;
  }
  Axes places = first_axes(std::ssize(gradients));
  places.erase(places.begin() + stack_input::kLengths, places.begin() + stack_input::kWeights);
  std::vector<bool> wanted;
  for (const int64_t place : places) wanted.push_back(back.wants(place));
  const Values found = fused_stack_gradients(
      call, {dy[0], dy[1], dy[2], call.c ? dy[3] : Value(), {}, back.y[stack_output::kTape]}, wanted);
  for (size_t k = 0; k < places.size(); ++k)
    gradients[places[k]] = found[k] ? found[k] : gradients[places[k]];
  return gradients;
}

std::optional<WeightLayout> stack_weights(const Site& /*site*/, size_t input, const Shape& shape) {
  if (input < stack_input::kWeights || shape.size() != 2) return {};
  return {{1, product_of(shape)}};
}

constexpr Op kStack[] = {
    {.name = "rondel.Recurrent",
     .inputs = {stack_input::kWeights + 2, kAnyNumber},
     .infer = infer_stack,
     .lower = lower_stack,
     .attributes =
         "bias bidirectional dropout hidden_size layer_norm mode num_layers proj_size recurrent_dropout",
     .outputs = stack_output::kTape + 1,
     .is_costly = true,
     .optional = 0b111110,
     .gradient = stack_gradient,
     .tape = stack_output::kTape,
     .weights = stack_weights}};

}  // namespace

Ops stack_ops() { return kStack; }

}  // namespace rondel::ops
