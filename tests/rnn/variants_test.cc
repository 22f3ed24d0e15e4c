// Layer norm, recurrent dropout, resets and c_sequence. The Python tests hold them to a PyTorch loop.
#include <algorithm>
#include <cmath>

#include "rondel/rnn_stream.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

TEST(Variants, MatchTheReference) {
  for (uint32_t seed = 0; seed < 120; ++seed) {
    const Case test = random_variant_case(seed);
    expect_agreement(test, run(test));
  }
  for (const Case& test : threaded_variant_cases()) expect_agreement(test, run(test));
}

TEST(Variants, HaveTheSameBitsOnEveryInstructionSet) {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    const Case test = random_variant_case(seed);
    const Results expected = run(test);
    for_each_isa([&] { EXPECT_TRUE(same_bits(run(test), expected)) << describe(test); });
  }
}

TEST(Variants, HaveTheSameBitsOnAnyNumberOfThreads) {
  for (const Case& test : threaded_variant_cases()) {
    const Results expected = run(test);
    for (const int threads : {2, 3, 4}) {
      EXPECT_TRUE(same_bits(run(test, threads), expected)) << describe(test) << ", threads " << threads;
    }
  }
}

TEST(Variants, ANormedRowHasTheSameBitsAloneFrozenAndStreamed) {
  for (const RnnMode mode : kModes) {
    Case test = with_variants(make_case({mode, 5, 37, 2}, 6, 4), 1);
    test.input.h = test.input.c = {};
    const Tensor row = slice(test.input.x, 1, 2, 3);
    const Tensor expected = slice(test.rnn.forward(test.input).y, 1, 2, 3);
    EXPECT_TRUE(same_bits(test.rnn.forward({row}).y, expected));
    RnnStream stream{FrozenRnn(test.rnn)};
    const Tensor streamed = Tensor::empty(expected.shape());
    for (size_t step = 0; step < 6; ++step)
      stream.step(row.values().subspan(step * 5, 5), streamed.values().subspan(step * 37, 37));
    EXPECT_TRUE(same_bits(streamed, expected));
  }
}

TEST(Variants, AResetIsTheSameAsCuttingTheSequenceAndStopsNaN) {
  for (const RnnMode mode : kModes) {
    const Case test = make_case(
        {.mode = mode, .input_size = 3, .hidden_size = 9, .num_layers = 2, .bidirectional = true}, 9, 1);
    const bool marks[9]{false, false, false, true, false, false, false, true, false};
    test.input.x.data()[0] = test.input.x.values().back() = NAN;
    const RnnInput whole{.x = test.input.x, .training = true, .resets = Tensor::borrow(marks, {9, 1})};
    const RnnInput episode{.x = slice(test.input.x, 0, 3, 7), .training = true};
    const RnnOutput together = test.rnn.forward(whole);
    const RnnOutput alone = test.rnn.forward(episode);
    EXPECT_TRUE(same_bits(slice(together.y, 0, 3, 7), alone.y));
    EXPECT_TRUE(same_bits(slice(test.rnn.backward(whole, together.tape, {test.upstream.y}).x, 0, 3, 7),
                          test.rnn.backward(episode, alone.tape, {slice(test.upstream.y, 0, 3, 7)}).x));
  }
}

TEST(Variants, RecurrentMasksFollowTheCallersRowsAndMoveTheOffset) {
  Case test = with_variants(make_case({.mode = RnnMode::GRU, .input_size = 3, .hidden_size = 7}, 5, 6), 2);
  const Tensor masks = test.rnn.dropout_masks(test.input).recurrent;
  EXPECT_EQ(test.rnn.forward(test.input).random.offset, test.input.random.offset + 44);
  const Tensor first_row = slice(test.rnn.forward(test.input).y, 1, 0, 1);
  test.input.lengths = {2, 5, 0, 3, 5, 1};
  EXPECT_TRUE(same_bits(test.rnn.dropout_masks(test.input).recurrent, masks));
  EXPECT_TRUE(
      same_bits(slice(slice(test.rnn.forward(test.input).y, 1, 0, 1), 0, 0, 2), slice(first_row, 0, 0, 2)));
  test.input.training = false;
  EXPECT_EQ(test.rnn.forward(test.input).random, test.input.random);
}

TEST(Variants, RefuseBadInputByName) {
  const Case test = make_case({.mode = RnnMode::GRU, .input_size = 3, .hidden_size = 7}, 5, 6);
  const auto error_for = [&](const RnnInput& input) { return error_of([&] { test.rnn.forward(input); }); };
  EXPECT_EQ(error_for({.x = test.input.x, .resets = Tensor::zeros({6, 5}, DType::bool_)}),
            "GRU: resets has shape [6, 5], expected [5, 6]");
  EXPECT_EQ(error_for({.x = test.input.x, .resets = Tensor::zeros({5, 6})}),
            "GRU: resets has dtype float32, expected bool");
  EXPECT_EQ(error_for({.x = test.input.x, .return_c_sequence = true}),
            "GRU: return_c_sequence is set, but only an LSTM has c");
  EXPECT_EQ(error_for({Tensor(test.input.x.storage(), {5, 6, 3}, DType::float32, {1, 5, 30})}),
            "GRU: x has strides [1, 5, 30], expected it contiguous");
  EXPECT_EQ(error_of([] { Rnn({.input_size = 1, .hidden_size = 1, .recurrent_dropout = -0.5}); }),
            "LSTM: recurrent_dropout is -0.5, expected 0 to 1");
}

}  // namespace
}  // namespace rondel::testing
