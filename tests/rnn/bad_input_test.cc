#include <cmath>

#include "rondel/internal/rnn_modes.h"
#include "rondel/rnn_stream.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

constexpr RnnConfig kConfig{.mode = RnnMode::LSTM, .input_size = 3, .hidden_size = 5};

std::string config_error(const RnnConfig& config) {
  return error_of([&] { Rnn{config}; });
}

std::string input_error(const RnnInput& input) {
  return error_of([&] { Rnn(kConfig).forward(input); });
}

TEST(Modes, GoByTheirNames) {
  for (const RnnMode mode : kModes) EXPECT_EQ(parse_rnn_mode(to_string(mode)), mode);
  EXPECT_EQ(parse_rnn_mode("RNN_RELU"), RnnMode::RNN_RELU);
  EXPECT_EQ(error_of([] { parse_rnn_mode("lstm"); }),
            R"(mode is "lstm", expected RNN_RELU, RNN_TANH, LSTM or GRU)");
  EXPECT_EQ(config_error({static_cast<RnnMode>(9), 1, 1}),
            "mode is 9, expected RNN_RELU, RNN_TANH, LSTM or GRU");
}

TEST(Weights, HaveTheNamesAndShapesOfPyTorch) {
  const auto infos = weight_infos({RnnMode::LSTM, 3, 5, 2, true, false, 0.0, true, 2});
  ASSERT_EQ(infos.size(), 20U);
  EXPECT_EQ(infos[4].name, "weight_hr_l0");
  EXPECT_EQ(infos[4].shape, (Shape{2, 5}));
  EXPECT_EQ(infos[15].name, "weight_ih_l1_reverse");
  EXPECT_EQ(infos[15].shape, (Shape{20, 4}));
}

TEST(BadInput, InTheConfiguration) {
  EXPECT_EQ(config_error({RnnMode::GRU, 0, 1}), "GRU: input_size is 0, expected 1 to 16777216");
  EXPECT_EQ(config_error({RnnMode::GRU, 1, 1LL << 62}),
            "GRU: hidden_size is 4611686018427387904, expected 1 to 16777216");
  EXPECT_EQ(config_error({RnnMode::GRU, 1, 1, 5000}), "GRU: num_layers is 5000, expected 1 to 4096");
  EXPECT_EQ(config_error({RnnMode::GRU, 1, 1, 1, true, false, NAN}), "GRU: dropout is nan, expected 0 to 1");
  EXPECT_EQ(config_error({.mode = RnnMode::GRU, .input_size = 1, .hidden_size = 4, .proj_size = 2}),
            "GRU: proj_size is 2, expected 0: only an LSTM has a projection");
  EXPECT_EQ(config_error({.input_size = 1, .hidden_size = 4, .proj_size = 4}),
            "LSTM: proj_size is 4, expected 0 to 3");
}

TEST(BadInput, InTheWeights) {
  const auto with = [](size_t index, const Tensor& tensor) {
    std::vector<Tensor> weights = Rnn(kConfig).weights();
    weights.resize(std::max(weights.size(), index + 1));
    weights[index] = tensor;
    return error_of([&] { Rnn(kConfig, weights); });
  };
  EXPECT_EQ(with(1, Tensor::zeros({5, 20})), "LSTM: weight_hh_l0 has shape [5, 20], expected [20, 5]");
  EXPECT_EQ(with(2, Tensor::zeros({20}, DType::float64)),
            "LSTM: bias_ih_l0 has dtype float64, expected float32");
  EXPECT_EQ(with(3, {}), "LSTM: bias_hh_l0 is missing");
  EXPECT_EQ(with(4, {}), "LSTM: weights has 5 tensors, expected 4");
  EXPECT_EQ(error_of([] { Rnn(kConfig).weight("bias"); }),
            R"(LSTM: no weight is named "bias", expected one of weight_ih_l0 to bias_hh_l0)");
}

TEST(BadInput, InTheSequencesAndState) {
  const Tensor x = Tensor::zeros({4, 2, 3});
  EXPECT_EQ(input_error({}), "LSTM: x is missing");
  EXPECT_EQ(input_error({Tensor::zeros({4, 3})}), "LSTM: x has shape [4, 3], expected [steps, batch, 3]");
  EXPECT_EQ(input_error({Tensor::zeros({4, 2, 80})}), "LSTM: x has 80 features, the weights expect 3");
  EXPECT_EQ(input_error({Tensor::zeros({0, 1LL << 58, 3})}),
            "LSTM: x has shape [0, 288230376151711744, 3], which no memory could hold the work for");
  EXPECT_EQ(input_error({to_float64(x)}), "LSTM: x has dtype float64, expected float32");
  EXPECT_EQ(input_error({x, Tensor::zeros({2, 5})}), "LSTM: h has shape [2, 5], expected [1, 2, 5]");
  EXPECT_EQ(input_error({x, {}, Tensor::zeros({1, 3, 5})}),
            "LSTM: c has shape [1, 3, 5], expected [1, 2, 5]");
  EXPECT_EQ(input_error({.x = x, .random = {0, 6}}), "LSTM: random.offset is 6, expected a multiple of 4");
  EXPECT_EQ(error_of([&] {
              Rnn({RnnMode::GRU, 3, 5}).forward({x, {}, x});
            }),
            "GRU: c is given, but only an LSTM has one");
  EXPECT_EQ(error_of([&] { Rnn(kConfig).forward({x}, {-1}); }),
            "threads is -1, expected 0 (the default) to 1024");
}

TEST(BadInput, InTheLengths) {
  const auto with = [](std::vector<int64_t> lengths) {
    return input_error({.x = Tensor::zeros({4, 2, 3}), .lengths = std::move(lengths)});
  };
  EXPECT_EQ(with({4, 5}), "LSTM: lengths[1] is 5, expected 0 to 4, the steps of x");
  EXPECT_EQ(with({-1, 4}), "LSTM: lengths[0] is -1, expected 0 to 4, the steps of x");
  EXPECT_EQ(with({}), "LSTM: lengths has 0 values, x has a batch of 2");
}

TEST(BadInput, InThePacking) {
  const Tensor x = Tensor::zeros({5, 3});
  const auto with = [&](RnnPacking packing) { return input_error({.x = x, .packing = std::move(packing)}); };
  EXPECT_EQ(with({{2, 3}}), "LSTM: batch_sizes[1] is 3, expected 1 to 2, the size before it");
  EXPECT_EQ(with({{9}}), "LSTM: batch_sizes[0] is 9, expected 1 to 5, the rows of x");
  EXPECT_EQ(with({{2, 2}}), "LSTM: batch_sizes add up to 4, x has 5 rows");
  EXPECT_EQ(with({{3, 2}, {0, 1}}), "LSTM: sorted_indices has 2 values, batch_sizes[0] is 3");
  EXPECT_EQ(with({{3, 2}, {0, 2, 2}}), "LSTM: sorted_indices[2] is 2, expected each of 0 to 2 once");
  EXPECT_EQ(input_error({.x = x, .lengths = {{5}}, .packing = RnnPacking{{5}}}),
            "LSTM: both lengths and packing are given, expected at most one");
}

TEST(BadInput, InTheBackwardPass) {
  const Case test = make_case(kConfig, 4, 2);
  const Tensor tape = test.rnn.forward(test.input).tape.values;
  const auto with = [&](const Tensor& any_tape, const RnnOutputGradients& upstream,
                        const RnnGradients& gradients) {
    return error_of([&] { test.rnn.backward_into(test.input, {any_tape}, upstream, gradients); });
  };
  const Tensor wrong = Tensor::zeros({7});
  EXPECT_EQ(with({}, {}, {}), "LSTM: the tape is missing: set `training` in the input of forward");
  EXPECT_EQ(with(wrong, {}, {}), "LSTM: tape has shape [7], expected [8, 30]");
  EXPECT_EQ(with(tape, {wrong}, {}), "LSTM: upstream.y has shape [7], expected [4, 2, 5]");
  EXPECT_EQ(with(tape, {}, {.c = wrong}), "LSTM: gradients.c has shape [7], expected [1, 2, 5]");
  EXPECT_EQ(with(tape, {}, {.weights = {{}, {}, wrong, {}}}),
            "LSTM: bias_ih_l0 in gradients has shape [7], expected [20]");
}

TEST(BadInput, InFrozenLayersAndStreams) {
  const Case test = make_case(kConfig, 4, 2);
  const FrozenRnn frozen(test.rnn);
  EXPECT_EQ(error_of([&] { frozen.forward(test.input); }),
            "LSTM: a frozen layer cannot train; use the Rnn it came from");
  EXPECT_EQ(error_of([&] { FrozenRnn{to_float64(test).rnn}; }),
            "LSTM: the weights have dtype float64, freezing expects float32");
  EXPECT_EQ(error_of([&] { RnnStream(frozen, 0); }), "LSTM: batch is 0, a stream expects 1 or more");
  EXPECT_EQ(
      error_of([] { RnnStream{FrozenRnn(Rnn({.input_size = 1, .hidden_size = 1, .bidirectional = true}))}; }),
      "LSTM: a bidirectional layer needs its sequence whole, and cannot stream");
  float values[12] = {};
  const auto step = [&](size_t x, size_t y) {
    return error_of([&] { RnnStream(frozen, 2).step({values, x}, {values, y}); });
  };
  EXPECT_EQ(step(7, 10), "LSTM: x has 7 values, expected a multiple of batch * input_size = 6");
  EXPECT_EQ(step(12, 10), "LSTM: y has 10 values, expected 20 for the 2 steps of x");
}

}  // namespace
}  // namespace rondel::testing
