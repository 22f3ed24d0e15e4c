// ONNX's RNN, GRU and LSTM. The standard cells go to the fused kernels; any other becomes a loop of matmuls
// and elementwise maps.
#include "ops/recurrent.h"

#include <cctype>

namespace rondel::ops {
namespace {

enum { kSequence, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };

// ONNX's inputs, once time comes first and the optional ones are filled in.
struct RecurrentInputs {
  Value x;        // [steps, batch, input], float32
  Value w;        // [directions, gates * hidden, input], with gates in ONNX's order
  Value r;        // [directions, gates * hidden, hidden]
  Value bias;     // [directions, 2 * gates * hidden]; may be absent
  Value lengths;  // [batch], int64 and checked; may be absent
  Value h;        // [directions, batch, hidden]
  Value c;        // [directions, batch, hidden], for an LSTM
  bool reverse;   // the only direction is backwards
};

struct RecurrentOutputs {
  Value y;  // [steps, batch, directions, hidden]
  Value h;
  Value c;
};

int64_t gate_count(const InferenceContext& context) {
  if (context.node.op == "LSTM") return 4;
  if (context.node.op == "GRU") return 3;
  return 1;
}
size_t direction_of(const InferenceContext& context) {
  return context.choice("direction", {"forward", "reverse", "bidirectional"});
}
bool is_batch_first(const InferenceContext& context) { return context.integer("layout", 0) != 0; }

void infer_recurrent(InferenceContext& context) {
  context.need_one_dtype({kSequence, kW, kR, kBias, kInitialH, kInitialC, kPeepholes});
  if (working_type(context.dtype(kSequence)) != DType::float32)
    fail("the input is ", to_string(context.dtype(kSequence)), ", expected float32");
  const Axes order = is_batch_first(context) ? Axes{1, 0, 2} : Axes{0, 1, 2};
  const Dims x = picked(context.shape(kSequence, 3), order);
  const Dim directions = direction_of(context) == 2 ? 2 : 1;
  Dim hidden = context.shape(kR, 3)[2];
  if (context.has("hidden_size"))
    hidden = context.same(hidden, context.integer("hidden_size"), "the last size of R and hidden_size");
  const Dim gates = hidden * gate_count(context);
  const auto expect = [&](size_t input, const Dims& expected, const char* what) {
    for (size_t axis = 0; context.has(input) && axis < expected.size(); ++axis)
      context.same(context.shape(input, std::ssize(expected))[axis], expected[axis], what);
  };
  const Dims state = picked(Dims{directions, x[1], hidden}, order);
  expect(kW, {directions, gates, x[2]}, "a size of W and what X and R need");
  expect(kR, {directions, gates, hidden}, "a size of R and what the cell needs");
  expect(kBias, {directions, gates * 2}, "a size of B and what R needs");
  expect(kLengths, {x[1]}, "the size of sequence_lens and the batch");
  expect(kInitialH, state, "a size of initial_h and what X and R need");
  expect(kInitialC, state, "a size of initial_c and what X and R need");
  expect(kPeepholes, {directions, hidden * 3}, "a size of P and what R needs");
  context.set(
      0, context.dtype(kSequence),
      is_batch_first(context) ? Dims{x[1], x[0], directions, hidden} : Dims{x[0], directions, x[1], hidden});
  for (const size_t k : {1, 2}) context.set(k, context.dtype(kSequence), state);
}

struct Activation {
  std::string_view name;
  int parameters;  // how many of alpha and beta it uses
  float alpha;     // the defaults
  float beta;
  Value (*apply)(const Value& x, float alpha, float beta);

  Value operator()(const Value& x) const { return apply(x, alpha, beta); }
};

template <Function F>
Value activated(const Value& x, float alpha, float beta) {
  return map(F, {x}, alpha, beta);
}

constexpr Activation kActivations[] = {
    {"sigmoid", 0, 0, 0, activated<Function::sigmoid>},
    {"tanh", 0, 0, 0, activated<Function::tanh>},
    {"relu", 0, 0, 0, activated<Function::relu>},
    {"softplus", 0, 0, 0, activated<Function::softplus>},
    {"elu", 1, 1, 0, activated<Function::elu>},
    {"affine", 2, 1, 0, activated<Function::affine>},
    {"hardsigmoid", 2, 0.2F, 0.5F, activated<Function::hard_sigmoid>},
    {"softsign", 0, 0, 0,
     [](const Value& x, float, float) { return x / (map(Function::absolute, {x}) + like(x, 1)); }},
    {"leakyrelu", 1, 0.01F, 0,
     [](const Value& x, float alpha, float) {
       return map(Function::leaky, {x, like(x, alpha)});
     }},
    {"thresholdedrelu", 1, 1, 0,
     [](const Value& x, float alpha, float) {
       return where(map(Function::less, {x, like(x, alpha)}), like(x, 0), x);
     }},
    {"scaledtanh", 2, 1, 1,
     [](const Value& x, float alpha, float beta) {
       return map(Function::tanh, {x * like(x, beta)}) * like(x, alpha);
     }},
};

std::vector<std::string> default_activations(const InferenceContext& context) {
  switch (gate_count(context)) {
    case 4:
      return {"sigmoid", "tanh", "tanh"};
    case 3:
      return {"sigmoid", "tanh"};
    default:
      return {"tanh"};
  }
}

// The activations of each direction in turn. Each takes the next alpha and beta if it has a use for them.
std::vector<Activation> activations_of(const InferenceContext& context, int64_t directions) {
  const std::vector<std::string> defaults = default_activations(context);
  std::vector<std::string> names = context.list<std::string>("activations");
  const size_t count = directions * defaults.size();
  if (names.empty()) names = defaults;
  if (names.size() != defaults.size() && names.size() != 2 * defaults.size())
    fail("it has ", names.size(), " activations, expected ", count);
  const std::vector<double> parameters[] = {context.list<double>("activation_alpha"),
                                            context.list<double>("activation_beta")};
  size_t used[2] = {};
  std::vector<Activation> activations;
  for (size_t i = 0; i < count; ++i) {
    std::string name = names[i % names.size()];
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    const Activation* const found = std::ranges::find(kActivations, name, &Activation::name);
    if (found == std::end(kActivations))
      fail("the activation ", excerpt(names[i % names.size()]), " is not one of ONNX's");
    Activation& activation = activations.emplace_back(*found);
    for (int k = 0; k < activation.parameters; ++k) {
      if (used[k] < parameters[k].size())
        (k == 0 ? activation.alpha : activation.beta) = static_cast<float>(parameters[k][used[k]++]);
    }
  }
  return activations;
}

// The mode of the fused kernel that computes this node's cell, if there is one.
std::optional<RnnMode> standard_mode(const InferenceContext& context,
                                     const std::vector<Activation>& activations) {
  if (context.has("clip") || context.has(kPeepholes) || context.integer("input_forget", 0) != 0) return {};
  const auto are = [&](std::initializer_list<std::string_view> names) {
    for (size_t i = 0; i < activations.size(); ++i) {
      if (activations[i].name != names.begin()[i % names.size()]) return false;
    }
    return true;
  };
  if (gate_count(context) == 4 && are({"sigmoid", "tanh", "tanh"})) return RnnMode::LSTM;
  if (gate_count(context) == 3 && are({"sigmoid", "tanh"}) && context.integer("linear_before_reset", 0) != 0)
    return RnnMode::GRU;
  if (gate_count(context) == 1 && are({"tanh"})) return RnnMode::RNN_TANH;
  if (gate_count(context) == 1 && are({"relu"})) return RnnMode::RNN_RELU;
  return {};
}

// x [..., depth] times the transpose of weights [columns, depth], plus a bias that may be absent.
Value linear(const Value& x, Value weights, const Value& bias) {
  while (weights.rank() <= x.rank()) weights = unsqueezed(weights, 0);
  return contraction(unsqueezed(x, x.rank() - 1), weights, 1, bias);
}

// One direction of a cell that has no fused kernel.
struct GeneralCell {
  const InferenceContext& context;
  std::span<const Activation> activations;
  Value r;
  Value bias;       // the recurrent half
  Value peepholes;  // i, o, f
  Size hidden;

  Value block(const Value& x, int64_t first, int64_t count = 1) const {
    return x ? sliced(x, x.rank() - 1, first * hidden, count * hidden) : x;
  }
  Value recurrent(const Value& h, int64_t first, int64_t count) const {
    return linear(h, sliced(r, 0, first * hidden, count * hidden), block(bias, first, count));
  }
  Value gate(size_t activation, const Value& sum) const {
    const auto limit = static_cast<float>(context.real("clip", 0));
    return activations[activation](context.has("clip") ? map(Function::clamp, {sum}, -limit, limit) : sum);
  }

  // Computes the next state from the current one, and `input`, which is W x + b.
  Values next(const Value& input, const Value& h, const Value& c) const {
    if (gate_count(context) == 1) return {gate(0, input + recurrent(h, 0, 1))};
    if (gate_count(context) == 3) {
      const Value gates = gate(0, block(input, 0, 2) + recurrent(h, 0, 2));
      const Value reset = context.integer("linear_before_reset", 0) != 0
                              ? block(gates, 1) * recurrent(h, 2, 1)
                              : recurrent(block(gates, 1) * h, 2, 1);
      return {(like(h, 1) - block(gates, 0)) * gate(1, block(input, 2) + reset) + block(gates, 0) * h};
    }
    const Value sums = input + recurrent(h, 0, 4);
    const auto peeping = [&](int64_t k, const Value& cell) {
      return gate(0, peepholes ? block(sums, k) + block(peepholes, k) * cell : block(sums, k));
    };
    const Value in = peeping(0, c);
    const Value next_c = (context.integer("input_forget", 0) != 0 ? like(c, 1) - in : peeping(2, c)) * c +
                         in * gate(1, block(sums, 3));
    return {peeping(1, next_c) * activations[2](next_c), next_c};
  }
};

// `live` is [steps, batch, 1], or absent.
RecurrentOutputs general_recurrent(LoweringContext& context, const RecurrentInputs& inputs,
                                   std::span<const Activation> activations, const Value& live) {
  const int64_t directions = inputs.w.shape[0].fixed();
  const Size gates = inputs.w.shape[1];
  const size_t each = activations.size() / directions;
  Values parts[3];
  for (int64_t d = 0; d < directions; ++d) {
    const auto own = [&](const Value& all) {
      return all ? selected(cast_to(all, DType::float32), 0, d) : all;
    };
    const auto half_of_bias = [&](int64_t half) {
      return inputs.bias ? dense(sliced(own(inputs.bias), 0, half * gates, gates)) : Value();
    };
    const auto in_order = [&](const Value& sequence) {
      return inputs.reverse || d == 1 ? reversed(sequence, 0) : sequence;
    };
    const GeneralCell cell{context,
                           activations.subspan(d * each, each),
                           own(inputs.r),
                           half_of_bias(1),
                           own(context[kPeepholes]),
                           inputs.r.shape[2]};
    Repetition repetition{size_scalar(context.builder, inputs.x.shape[0]),
                          {own(inputs.h)},
                          {linear(in_order(inputs.x), own(inputs.w), half_of_bias(0))}};
    if (inputs.c) repetition.carried.push_back(own(inputs.c));
    if (live) repetition.sequences.push_back(in_order(live));
    const size_t states = repetition.carried.size();
    const Values results = repeated(repetition, [&](const Values& arguments) {
      Values state = cell.next(arguments[1 + states], arguments[1], arguments[states]);
      for (size_t k = 0; live && k < states; ++k)
        state[k] = where(arguments.back(), state[k], arguments[1 + k]);
      state.push_back(state[0]);
      return state;
    });
    const Value y = in_order(results.back());
    parts[0].push_back(unsqueezed(live ? where(live, y, like(y, 0)) : y, 2));
    for (size_t k = 0; k < states; ++k) parts[1 + k].push_back(unsqueezed(results[k], 0));
  }
  return {concatenated(parts[0], 2), concatenated(parts[1], 0),
          inputs.c ? concatenated(parts[2], 0) : Value()};
}

// For each gate in PyTorch's order, its index in ONNX's order.
Axes onnx_gate_indices(RnnMode mode) {
  switch (mode) {
    case RnnMode::LSTM:
      return {0, 2, 3, 1};
    case RnnMode::GRU:
      return {1, 0, 2};
    default:
      return {0};
  }
}

// The call refers to `inputs`.
StackCall fused_call(RnnMode mode, const RecurrentInputs& inputs) {
  const int64_t directions = inputs.w.shape[0].fixed();
  const int64_t hidden = inputs.r.shape[2].fixed();
  // One direction's weights, with the gates in PyTorch's order.
  const auto weights = [&inputs, mode, hidden](int64_t direction) {
    const Axes gates = onnx_gate_indices(mode);
    const auto reordered = [&](const Value& all, Size first) {
      Values blocks;
      for (const int64_t gate : gates)
        blocks.push_back(sliced(selected(all, 0, direction), 0, first + gate * hidden, hidden));
      return concatenated(blocks, 0);
    };
    Values each{reordered(inputs.w, 0), reordered(inputs.r, 0)};
    if (inputs.bias)
      each.insert(each.end(), {reordered(inputs.bias, 0), reordered(inputs.bias, inputs.w.shape[1])});
    return each;
  };
  const RnnConfig config{.mode = mode,
                         .input_size = inputs.x.shape[2].fixed(),
                         .hidden_size = hidden,
                         .bias = static_cast<bool>(inputs.bias),
                         .bidirectional = directions == 2};
  const auto sources = [&](int64_t /*direction*/) { return Values{inputs.w, inputs.r, inputs.bias}; };
  return {config, inputs.x, inputs.h, inputs.c, inputs.lengths, {}, {}, weights, sources, inputs.reverse};
}

RecurrentOutputs fused_recurrent(RnnMode mode, const RecurrentInputs& inputs) {
  const StackOutputs made = fused_stack(fused_call(mode, inputs));
  return {reshaped(made.y, {made.y.shape[0], made.y.shape[1], inputs.r.shape[0], inputs.r.shape[2]}), made.h,
          made.c};
}

// From the node's layout of x or of a state to time or directions first, or back.
Value in_layout(const InferenceContext& context, const Value& x) {
  return is_batch_first(context) ? moved_axis(x, 0, 1) : x;
}

// As in ONNX Runtime, a sequence of no steps ends in a state of zeros.
Value zero_if_empty(const RecurrentInputs& inputs, const Value& state) {
  return inputs.lengths ? where(along(inputs.lengths, 1, 3), state, like(state, 0)) : state;
}

RecurrentInputs recurrent_inputs(LoweringContext& context) {
  Builder& builder = context.builder;
  const auto floats = [&](size_t input) { return context[input] ? widened(context[input]) : Value(); };

  const Value x = in_layout(context, floats(kSequence));
  const Sizes state_shape{context[kR].shape[0], x.shape[1], context[kR].shape[2]};
  const auto state = [&](size_t input) {
    return context[input] ? in_layout(context, floats(input))
                          : filled(builder, 0, {DType::float32, state_shape});
  };
  RecurrentInputs inputs{x,
                         floats(kW),
                         floats(kR),
                         floats(kBias),
                         {},
                         state(kInitialH),
                         gate_count(context) == 4 ? state(kInitialC) : Value(),
                         direction_of(context) == 1};
  if (context[kLengths]) inputs.lengths = checked_lengths(context[kLengths], x.shape[0], "sequence_lens");
  return inputs;
}

// Runs the forward pass again, for its tape.
Values recurrent_gradient(const Backprop& back) {
  LoweringContext& context = back.context;
  const RecurrentInputs inputs = recurrent_inputs(context);
  const int64_t directions = inputs.r.shape[0].fixed();
  const std::optional<RnnMode> mode = standard_mode(context, activations_of(context, directions));
  if (!mode) fail("only the cells that PyTorch has have a gradient; write another with GraphBuilder::scan");
  if (inputs.x.numel() == 0 || inputs.h.numel() == 0) fail("an empty input has no gradient");
  const StackCall call = fused_call(*mode, inputs);
  const auto d_state = [&](size_t k) {
    return k < back.dy.size() && back.dy[k] ? zero_if_empty(inputs, in_layout(context, back.dy[k])) : Value();
  };
  Value dy = back.dy[0];
  if (dy)
    dy = reshaped(is_batch_first(context) ? moved_axis(dy, 0, 1) : moved_axis(dy, 1, 2),
                  {inputs.x.shape[0], inputs.x.shape[1], call.config.output_size()});
  const int64_t each = inputs.bias ? 4 : 2;  // weights in a direction
  const Values found =
      fused_stack_gradients(call, {dy, d_state(1), d_state(2), {}, {}, fused_stack(call, false, true).tape},
                            std::vector<bool>(3 + directions * each, true));

  // Joins some weights of each direction, with the gates in ONNX's order.
  const auto joined = [&](size_t input, const Axes& weights) {
    Values blocks;
    for (int64_t d = 0; context[input] && d < directions; ++d) {
      for (const int64_t k : weights) {
        for (const int64_t gate : inverse_of(onnx_gate_indices(*mode)))
          blocks.push_back(
              sliced(found[3 + d * each + k], 0, gate * call.config.hidden_size, call.config.hidden_size));
      }
    }
    return context[input] ? reshaped(concatenated(blocks, 0), context[input].shape) : Value();
  };
  return {in_layout(context, found[0]),
          joined(kW, {0}),
          joined(kR, {1}),
          joined(kBias, {2, 3}),
          {},
          in_layout(context, found[1]),
          inputs.c ? in_layout(context, found[2]) : Value()};
}

Values lower_recurrent(LoweringContext& context) {
  const RecurrentInputs inputs = recurrent_inputs(context);
  const Value& x = inputs.x;
  if (x.shape[0] == 0 && !inputs.lengths && context.dtype(kSequence) == DType::float32) {
    return {expanded(like(x, 0), context.output_shape()), in_layout(context, inputs.h),
            inputs.c ? in_layout(context, inputs.c) : Value()};
  }
  const Value live = inputs.lengths ? live_steps(inputs.lengths, x.shape[0]) : Value();
  const std::vector<Activation> activations = activations_of(context, inputs.r.shape[0].fixed());
  const std::optional<RnnMode> mode = standard_mode(context, activations);
  RecurrentOutputs outputs = mode && x.numel() > 0 && inputs.h.numel() > 0
                                 ? fused_recurrent(*mode, inputs)
                                 : general_recurrent(context, inputs, activations, live);
  Values results{is_batch_first(context) ? moved_axis(outputs.y, 0, 1) : moved_axis(outputs.y, 2, 1)};
  for (const Value& last : {outputs.h, outputs.c}) {
    if (last) results.push_back(in_layout(context, zero_if_empty(inputs, last)));
  }
  for (Value& result : results) result = cast_to(result, context.dtype(kSequence));
  return results;
}

std::optional<WeightLayout> recurrent_weights(const InferenceContext& context, size_t input,
                                              const Shape& shape) {
  if ((input != kW && input != kR) || shape.size() != 3) return {};
  // The fused kernels pack a layer's weights together, or not at all.
  for (const size_t k : {kW, kR, kBias}) {
    if (context.has(k) && context.inputs[k].constant == nullptr) return {};
  }
  // A GRU that has no fused kernel multiplies by the last gate of R on its own.
  const bool is_split =
      input == kR && gate_count(context) == 3 && !standard_mode(context, activations_of(context, 2));
  return {{2, shape[1] * shape[2] / (is_split ? 3 : 1)}};
}

AxisEffect recurrent_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const int64_t batch = is_batch_first(context) ? 0 : 1;
  if (input == kSequence && place.axis == 1 - batch)
    return {direction_of(context) == 0 ? Reach::earlier : Reach::all, {place}};
  const bool has_batch = input == kSequence || input == kInitialH || input == kInitialC;
  if (input != kLengths && (!has_batch || place.axis != batch)) return {Reach::all};
  return {Reach::own, {place.moved_to(2 * batch), place.moved_to(batch)}};
}

std::optional<Recurrence> recurrent_states(InferenceContext& context) {
  Recurrence recurrence{context.size_along(kSequence, is_batch_first(context) ? 1 : 0), {{kInitialH}}, 1};
  if (gate_count(context) == 4) recurrence.states.push_back({kInitialC});
  recurrence.looks_ahead = direction_of(context) != 0;
  recurrence.lengths = kLengths;
  return recurrence;
}

constexpr Op recurrent(std::string_view name, int64_t inputs, int64_t outputs, std::string_view attributes) {
  return {.name = name,
          .inputs = {3, inputs},
          .infer = infer_recurrent,
          .lower = lower_recurrent,
          .along = recurrent_along,
          .attributes = attributes,
          .outputs = outputs,
          .is_costly = true,
          .gradient = recurrent_gradient,
          .weights = recurrent_weights,
          .recurrence = recurrent_states};
}

#define RONDEL_RECURRENT_ATTRIBUTES \
  "activation_alpha activation_beta activations clip direction hidden_size layout"
constexpr Op kRecurrent[] = {recurrent("RNN", 6, 2, RONDEL_RECURRENT_ATTRIBUTES),
                             recurrent("GRU", 6, 2, RONDEL_RECURRENT_ATTRIBUTES " linear_before_reset"),
                             recurrent("LSTM", 8, 3, RONDEL_RECURRENT_ATTRIBUTES " input_forget")};

}  // namespace

Ops recurrent_ops() { return kRecurrent; }

}  // namespace rondel::ops
