#include "ops/recurrent_general.h"

#include "rondel/internal/text.h"

namespace rondel::ops::onnx_rnn {
namespace {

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

}  // namespace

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
    const std::string name = lower_case(names[i % names.size()]);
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

}  // namespace rondel::ops::onnx_rnn
