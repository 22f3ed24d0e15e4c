// RNN, GRU and LSTM. The standard cells go to the fused kernels; any other is a loop of products and maps.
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
  Value c;        // likewise, for an LSTM
  bool reverse;   // the only direction is backwards
};

struct RecurrentOutputs {
  Value y;  // [steps, batch, directions, hidden]
  Value h;
  Value c;
};

int64_t gate_count(const Site& site) { return site.node.op == "LSTM" ? 4 : site.node.op == "GRU" ? 3 : 1; }
size_t direction_of(const Site& site) {
  return site.choice("direction", {"forward", "reverse", "bidirectional"});
}
bool is_batch_first(const Site& site) { return site.integer("layout", 0) != 0; }

void infer_recurrent(Site& site) {
  site.need_one_dtype({kSequence, kW, kR, kBias, kInitialH, kInitialC, kPeepholes});
  if (working_type(site.dtype(kSequence)) != DType::float32)
    fail("the input is ", to_string(site.dtype(kSequence)), ", expected float32");
  const Axes order = is_batch_first(site) ? Axes{1, 0, 2} : Axes{0, 1, 2};
  const Dims x = picked(site.shape(kSequence, 3), order);
  const Dim directions = direction_of(site) == 2 ? 2 : 1;
  Dim hidden = site.shape(kR, 3)[2];
  if (site.has("hidden_size"))
    hidden = site.same(hidden, site.integer("hidden_size"), "the last size of R and hidden_size");
  const Dim gates = hidden * gate_count(site);
  const auto expect = [&](size_t input, const Dims& expected, const char* what) {
    for (size_t axis = 0; site.has(input) && axis < expected.size(); ++axis)
      site.same(site.shape(input, std::ssize(expected))[axis], expected[axis], what);
  };
  const Dims state = picked(Dims{directions, x[1], hidden}, order);
  expect(kW, {directions, gates, x[2]}, "a size of W and what X and R need");
  expect(kR, {directions, gates, hidden}, "a size of R and what the cell needs");
  expect(kBias, {directions, gates * 2}, "a size of B and what R needs");
  expect(kLengths, {x[1]}, "the size of sequence_lens and the batch");
  expect(kInitialH, state, "a size of initial_h and what X and R need");
  expect(kInitialC, state, "a size of initial_c and what X and R need");
  expect(kPeepholes, {directions, hidden * 3}, "a size of P and what R needs");
  site.set(
      0, site.dtype(kSequence),
      is_batch_first(site) ? Dims{x[1], x[0], directions, hidden} : Dims{x[0], directions, x[1], hidden});
  for (const size_t k : {1, 2}) site.set(k, site.dtype(kSequence), state);
}

struct Activation {
  std::string_view name;
  int parameters;
  float alpha;  // the defaults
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

// For each direction in turn. Each takes the next alpha and beta if it has a use for them.
std::vector<Activation> activations_of(const Site& site, int64_t directions) {
  const std::vector<std::string> defaults =
      gate_count(site) == 4   ? std::vector<std::string>{"sigmoid", "tanh", "tanh"}
      : gate_count(site) == 3 ? std::vector<std::string>{"sigmoid", "tanh"}
                              : std::vector<std::string>{"tanh"};
  std::vector<std::string> names = site.list<std::string>("activations");
  const size_t count = directions * defaults.size();
  if (names.empty()) names = defaults;
  if (names.size() != defaults.size() && names.size() != 2 * defaults.size())
    fail("it has ", names.size(), " activations, expected ", count);
  const std::vector<double> parameters[] = {site.list<double>("activation_alpha"),
                                            site.list<double>("activation_beta")};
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

std::optional<RnnMode> standard_mode(const Site& site, const std::vector<Activation>& activations) {
  if (site.has("clip") || site.has(kPeepholes) || site.integer("input_forget", 0) != 0) return {};
  const auto are = [&](std::initializer_list<std::string_view> names) {
    for (size_t i = 0; i < activations.size(); ++i) {
      if (activations[i].name != names.begin()[i % names.size()]) return false;
    }
    return true;
  };
  if (gate_count(site) == 4 && are({"sigmoid", "tanh", "tanh"})) return RnnMode::LSTM;
  if (gate_count(site) == 3 && are({"sigmoid", "tanh"}) && site.integer("linear_before_reset", 0) != 0)
    return RnnMode::GRU;
  if (gate_count(site) == 1 && are({"tanh"})) return RnnMode::RNN_TANH;
  if (gate_count(site) == 1 && are({"relu"})) return RnnMode::RNN_RELU;
  return {};
}

// x [..., depth] times the transpose of weights [columns, depth], plus a bias that may be absent.
Value linear(const Value& x, Value weights, const Value& bias) {
  while (weights.rank() <= x.rank()) weights = unsqueezed(weights, 0);
  return contracted(unsqueezed(x, x.rank() - 1), weights, 1, bias);
}

// One direction of any cell.
struct GeneralCell {
  const Site& site;
  std::span<const Activation> activations;
  Value r;
  Value bias;       // the recurrent half
  Value peepholes;  // i, o, f
  int64_t hidden;

  Value block(const Value& x, int64_t first, int64_t count = 1) const {
    return x ? sliced(x, x.rank() - 1, first * hidden, count * hidden) : x;
  }
  Value recurrent(const Value& h, int64_t first, int64_t count) const {
    return linear(h, sliced(r, 0, first * hidden, count * hidden), block(bias, first, count));
  }
  Value gate(size_t activation, const Value& sum) const {
    const auto limit = static_cast<float>(site.real("clip", 0));
    return activations[activation](site.has("clip") ? map(Function::clamp, {sum}, -limit, limit) : sum);
  }

  // From W x + b and the state, to the next state.
  Values next(const Value& input, const Value& h, const Value& c) const {
    if (gate_count(site) == 1) return {gate(0, input + recurrent(h, 0, 1))};
    if (gate_count(site) == 3) {
      const Value gates = gate(0, block(input, 0, 2) + recurrent(h, 0, 2));
      const Value reset = site.integer("linear_before_reset", 0) != 0 ? block(gates, 1) * recurrent(h, 2, 1)
                                                                      : recurrent(block(gates, 1) * h, 2, 1);
      return {(like(h, 1) - block(gates, 0)) * gate(1, block(input, 2) + reset) + block(gates, 0) * h};
    }
    const Value sums = input + recurrent(h, 0, 4);
    const auto peeping = [&](int64_t k, const Value& cell) {
      return gate(0, peepholes ? block(sums, k) + block(peepholes, k) * cell : block(sums, k));
    };
    const Value in = peeping(0, c);
    const Value next_c = (site.integer("input_forget", 0) != 0 ? like(c, 1) - in : peeping(2, c)) * c +
                         in * gate(1, block(sums, 3));
    return {peeping(1, next_c) * activations[2](next_c), next_c};
  }
};

// `live` is [steps, batch, 1], or absent.
RecurrentOutputs general_recurrent(Lowering& site, const RecurrentInputs& inputs,
                                   std::span<const Activation> activations, const Value& live) {
  const int64_t directions = inputs.w.shape[0];
  const int64_t gates = inputs.w.shape[1];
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
    const GeneralCell cell{site,
                           activations.subspan(d * each, each),
                           own(inputs.r),
                           half_of_bias(1),
                           own(site[kPeepholes]),
                           inputs.r.shape[2]};
    Repetition repetition{selected(site.builder.vector<int64_t>({inputs.x.shape[0]}), 0, 0),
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

RecurrentOutputs fused_recurrent(RnnMode mode, const RecurrentInputs& inputs) {
  const int64_t directions = inputs.w.shape[0];
  const int64_t hidden = inputs.r.shape[2];
  // With PyTorch's order of gates.
  const auto weights = [&](int64_t direction) {
    const Axes gates = mode == RnnMode::LSTM  ? Axes{0, 2, 3, 1}
                       : mode == RnnMode::GRU ? Axes{1, 0, 2}
                                              : Axes{0};
    const auto reordered = [&](const Value& all, int64_t first) {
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
                         .input_size = inputs.x.shape[2],
                         .hidden_size = hidden,
                         .bias = static_cast<bool>(inputs.bias),
                         .bidirectional = directions == 2};
  const auto sources = [&](int64_t /*direction*/) { return Values{inputs.w, inputs.r, inputs.bias}; };
  const StackOutputs made = fused_stack(
      {config, inputs.x, inputs.h, inputs.c, inputs.lengths, {}, {}, weights, sources, inputs.reverse});
  return {reshaped(made.y, {made.y.shape[0], made.y.shape[1], directions, hidden}), made.h, made.c};
}

Values lower_recurrent(Lowering& site) {
  Builder& builder = site.builder;
  const auto floats = [&](size_t input) { return site[input] ? widened(site[input]) : Value(); };
  const auto swapped = [&](const Value& x) { return is_batch_first(site) ? moved_axis(x, 0, 1) : x; };
  const Value x = swapped(floats(kSequence));
  const int64_t steps = x.shape[0];
  const Shape state_shape{site[kR].shape[0], x.shape[1], site[kR].shape[2]};
  const auto state = [&](size_t input) {
    return site[input] ? swapped(floats(input)) : filled(builder, 0, {DType::float32, state_shape});
  };
  RecurrentInputs inputs{x,
                         floats(kW),
                         floats(kR),
                         floats(kBias),
                         {},
                         state(kInitialH),
                         gate_count(site) == 4 ? state(kInitialC) : Value(),
                         direction_of(site) == 1};
  Value live;
  if (site[kLengths]) {
    inputs.lengths = checked_lengths(site[kLengths], steps, "sequence_lens");
    live = live_steps(inputs.lengths, steps);
  }

  const std::vector<Activation> activations = activations_of(site, state_shape[0]);
  const std::optional<RnnMode> mode = standard_mode(site, activations);
  RecurrentOutputs outputs = mode && x.numel() > 0 && inputs.h.numel() > 0
                                 ? fused_recurrent(*mode, inputs)
                                 : general_recurrent(site, inputs, activations, live);
  Values results{is_batch_first(site) ? moved_axis(outputs.y, 0, 1) : moved_axis(outputs.y, 2, 1)};
  for (const Value& last : {outputs.h, outputs.c}) {
    // As in ONNX Runtime, a sequence of no steps ends in a state of zeros.
    if (last) results.push_back(swapped(live ? where(along(inputs.lengths, 1, 3), last, like(x, 0)) : last));
  }
  for (Value& result : results) result = cast_to(result, site.dtype(kSequence));
  return results;
}

std::optional<WeightLayout> recurrent_weights(const Site& /*site*/, size_t input, const Shape& shape) {
  if ((input != kW && input != kR) || shape.size() != 3) return {};
  return {{2, shape[1] * shape[2]}};
}

constexpr Op recurrent(std::string_view name, int64_t inputs, int64_t outputs, std::string_view attributes) {
  return {.name = name,
          .inputs = {3, inputs},
          .infer = infer_recurrent,
          .lower = lower_recurrent,
          .attributes = attributes,
          .outputs = outputs,
          .is_costly = true,
          .weights = recurrent_weights};
}

#define RONDEL_RECURRENT_ATTRIBUTES \
  "activation_alpha activation_beta activations clip direction hidden_size layout"
constexpr Op kRecurrent[] = {recurrent("RNN", 6, 2, RONDEL_RECURRENT_ATTRIBUTES),
                             recurrent("GRU", 6, 2, RONDEL_RECURRENT_ATTRIBUTES " linear_before_reset"),
                             recurrent("LSTM", 8, 3, RONDEL_RECURRENT_ATTRIBUTES " input_forget")};

}  // namespace

Ops recurrent_ops() { return kRecurrent; }

}  // namespace rondel::ops
