// rondel.Recurrent: a stack of layers as rondel::Rnn has it, with every variant. Time comes first.
#include "ops/recurrent.h"
#include "rnn/config.h"
#include "rondel/internal/rnn_modes.h"

namespace rondel::ops {
namespace {

// The weights are in the order of weight_infos. The inputs between x and the weights may be left out, but
// dropout needs `random`.
namespace stack_input {
enum : uint8_t { kX, kH, kC, kLengths, kResets, kRandom, kWeights };
}
namespace stack_output {
enum : uint8_t { kY, kH, kC, kCSequence, kRandom, kTape };
}

RnnConfig config_of(InferenceContext& context) {
  const Dim input = context.shape(stack_input::kWeights, 2)[1];
  if (!input.is_number()) throw Unknown();
  const bool drops = context.has(stack_input::kRandom);
  const RnnConfig config{.mode = parse_rnn_mode(context.text("mode")),
                         .input_size = input.number().fixed(),
                         .hidden_size = context.integer("hidden_size"),
                         .num_layers = context.integer("num_layers", 1),
                         .bias = context.integer("bias", 1) != 0,
                         .dropout = drops ? context.real("dropout", 0) : 0,
                         .bidirectional = context.integer("bidirectional", 0) != 0,
                         .proj_size = context.integer("proj_size", 0),
                         .layer_norm = context.integer("layer_norm", 0) != 0,
                         .recurrent_dropout = drops ? context.real("recurrent_dropout", 0) : 0};
  validate(config);
  if (config.num_layers > kMaxGraphRnnLayers)
    fail("num_layers is ", config.num_layers, ", and the limit for one node is ", kMaxGraphRnnLayers);
  return config;
}

void infer_stack(InferenceContext& context) {
  using stack_input::kResets;
  using stack_input::kWeights;
  const RnnConfig config = config_of(context);
  const Dims x = context.shape(stack_input::kX, 3);
  const auto expect = [&](size_t input, const Dims& shape, const std::string& name,
                          DType dtype = DType::float32) {
    if (!context.has(input)) return;
    if (context.dtype(input) != dtype)
      fail(name, " is ", to_string(context.dtype(input)), ", expected ", to_string(dtype));
    const std::string what = "a size of " + name + " and what the layer needs";
    for (size_t axis = 0; axis < shape.size(); ++axis)
      context.same(context.shape(input, std::ssize(shape))[axis], shape[axis], what.c_str());
  };
  const std::vector<RnnWeightInfo> infos = weight_infos(config);
  context.same(std::ssize(context.inputs) - kWeights, std::ssize(infos),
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

  context.set(stack_output::kY, DType::float32, {x[0], x[1], config.output_size()});
  context.set(stack_output::kH, DType::float32, h);
  context.set(stack_output::kC, DType::float32, c);
  context.set(stack_output::kCSequence, DType::float32, {x[0], x[1], c[2] * config.directions()});
  context.set(stack_output::kRandom, DType::uint64,
              context.has(stack_input::kRandom) ? random_shape(context, stack_input::kRandom) : Dims{2});
  context.set(stack_output::kTape, DType::float32, {x[0] * x[1], tape_width(config)});
}

StackCall call_of(LoweringContext& context) {
  const RnnConfig config = config_of(context);
  const Value& x = context[stack_input::kX];
  const auto state = [&](size_t input, int64_t width) {
    return context[input] ? context[input] : expanded(like(x, 0), {unit_count(config), x.shape[1], width});
  };
  const auto weights = [&context, each = (std::ssize(context.given) - stack_input::kWeights) /
                                         unit_count(config)](int64_t unit) {
    const auto first = context.given.begin() + stack_input::kWeights + unit * each;
    return Values(first, first + each);
  };
  const Value& lengths = context[stack_input::kLengths];
  return {config,
          x,
          state(stack_input::kH, config.state_size()),
          has_c(config.mode) ? state(stack_input::kC, config.hidden_size) : Value(),
          lengths ? checked_lengths(lengths, x.shape[0], "lengths") : lengths,
          context[stack_input::kResets],
          context[stack_input::kRandom],
          weights,
          weights};
}

Values lower_stack(LoweringContext& context) {
  const StackCall call = call_of(context);
  const StackOutputs made = call.x.numel() == 0
                                ? StackOutputs{{}, call.h, call.c, {}, call.random}
                                : fused_stack(call, call.c && context.wants(stack_output::kCSequence),
                                              context.wants(stack_output::kTape));
  Values results{made.y, made.h, made.c, made.c_sequence, made.random, made.tape};
  for (size_t k = 0; k < context.outputs.size(); ++k) {
    if (product_of(context.output_shape(k)) == 0)
      results[k] = expanded(like(call.x, 0), context.output_shape(k));
  }
  return results;
}

Values stack_gradient(const Backprop& back) {
  if (back.y.size() <= stack_output::kTape) fail("the tape is missing");
  const StackCall call = call_of(back.context);
  const Values& dy = back.dy;
  Values gradients;
  for (const Value& x : back.context.given) gradients.push_back(x ? expanded(like(x, 0), x.shape) : x);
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

std::optional<WeightLayout> stack_weights(const InferenceContext& context, size_t input, const Shape& shape) {
  if (input < stack_input::kWeights || shape.size() != 2 || context.wants(stack_output::kTape)) return {};
  // The weights are packed together, or not at all.
  const auto weights = std::span(context.inputs).subspan(stack_input::kWeights);
  if (std::ranges::count(weights, nullptr, &ValueInfo::constant) > 0) return {};
  return {{1, product_of(shape)}};
}

std::optional<Recurrence> stack_states(InferenceContext& context) {
  Recurrence recurrence{context.size_along(stack_input::kX, 0), {{stack_input::kH}}, stack_output::kH};
  if (has_c(parse_rnn_mode(context.text("mode")))) recurrence.states.push_back({stack_input::kC});
  recurrence.looks_ahead = context.integer("bidirectional", 0) != 0;
  recurrence.lengths = stack_input::kLengths;
  return recurrence;
}

AxisEffect stack_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  // Dropout's masks and the rows of the tape depend on the whole batch.
  if (context.has(stack_input::kRandom) || context.wants(stack_output::kTape) ||
      input >= stack_input::kRandom)
    return {Reach::all};
  if (input == stack_input::kLengths || place.axis == 1) return apart(place.moved_to(1));
  const bool is_time = place.axis == 0 && (input == stack_input::kX || input == stack_input::kResets);
  return {is_time && context.integer("bidirectional", 0) == 0 ? Reach::earlier : Reach::all, {place}};
}

constexpr Op kStack[] = {
    {.name = "rondel.Recurrent",
     .inputs = {stack_input::kWeights + 2, kAnyNumber},
     .infer = infer_stack,
     .lower = lower_stack,
     .along = stack_along,
     .attributes =
         "bias bidirectional dropout hidden_size layer_norm mode num_layers proj_size recurrent_dropout",
     .outputs = stack_output::kTape + 1,
     .is_costly = true,
     .optional = 0b111110,
     .gradient = stack_gradient,
     .tape = stack_output::kTape,
     .weights = stack_weights,
     .recurrence = stack_states}};

}  // namespace

Ops recurrent_stack_ops() { return kStack; }

}  // namespace rondel::ops
