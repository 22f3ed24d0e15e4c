// ONNX's RNN, GRU and LSTM. The standard cells go to the fused kernels, and any other to recurrent_general.h.
#include "ops/recurrent.h"

#include "ops/recurrent_general.h"

namespace rondel::ops {
namespace {

using namespace onnx_rnn;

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
