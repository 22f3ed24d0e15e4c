// Each clause of the promise in docs/reproducibility.md.
#include <algorithm>
#include <cfenv>
#include <limits>
#include <thread>

#include "base/float_mode.h"
#include "rondel/rnn_stream.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

TEST(SameBits, OnEveryInstructionSet) {
  std::vector<Case> cases = threaded_cases();
  for (uint32_t seed = 0; seed < 60; ++seed) cases.push_back(random_case(seed));
  for (const Case& test : cases) {
    const Results expected = run(test);
    for_each_isa([&] { EXPECT_TRUE(same_bits(run(test), expected)) << describe(test); });
  }
}

TEST(SameBits, OnAnyNumberOfThreads) {
  for (const Case& test : threaded_cases()) {
    const Results expected = run(test);
    for (const int threads : {2, 3, 4, 7}) {
      EXPECT_TRUE(same_bits(run(test, threads), expected)) << describe(test) << ", threads " << threads;
    }
  }
}

TEST(SameBits, WhenManyThreadsCallOneLayer) {
  const Case test = threaded_cases()[4];
  const Results expected = run(test);
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([&] {
      for (int call = 0; call < 3; ++call) EXPECT_TRUE(same_bits(run(test, 2), expected));
    });
  }
}

// Without dropout, time-major, and with lengths always given.
Case plain_case(uint32_t seed, bool may_reverse) {
  const Case drawn = random_case(seed);
  RnnConfig config = drawn.rnn.config();
  config.dropout = 0;
  config.batch_first = false;
  config.bidirectional = config.bidirectional && may_reverse;
  return make_case(config, 7, seed % 5 == 0 ? 75 : 11, true, seed);
}

TEST(SameBits, WhateverTheOtherRowsAndThePadding) {
  for (uint32_t seed = 0; seed < 24; ++seed) {
    const Case test = plain_case(seed, true);
    const RnnOutput together = test.rnn.forward(test.input);
    for (int64_t row = 0; row < std::ssize(*test.input.lengths); row += 3) {
      const int64_t length = (*test.input.lengths)[row];
      const auto row_of = [&](const Tensor& tensor) { return slice(tensor, 1, row, row + 1); };
      const RnnOutput alone = test.rnn.forward(
          {slice(row_of(test.input.x), 0, 0, length), row_of(test.input.h), row_of(test.input.c)});
      EXPECT_TRUE(same_bits({alone.y, alone.h, alone.c}, {slice(row_of(together.y), 0, 0, length),
                                                          row_of(together.h), row_of(together.c)}))
          << describe(test) << ", row " << row;
    }
  }
}

TEST(SameBits, WholeOrInPieces) {
  for (uint32_t seed = 0; seed < 24; ++seed) {
    Case test = plain_case(seed, false);
    test.input.lengths.reset();
    const RnnOutput whole = test.rnn.forward(test.input);
    RnnOutput piece{.h = test.input.h, .c = test.input.c};
    for (const auto& [begin, end] : {std::pair{0, 1}, {1, 5}, {5, 5}, {5, 7}}) {
      piece = test.rnn.forward({slice(test.input.x, 0, begin, end), piece.h, piece.c});
      EXPECT_TRUE(same_bits(piece.y, slice(whole.y, 0, begin, end))) << describe(test);
    }
    EXPECT_TRUE(same_bits({piece.h, piece.c}, {whole.h, whole.c})) << describe(test);
  }
}

TEST(SameBits, InTrainingInferenceAndFrozen) {
  for (uint32_t seed = 0; seed < 24; ++seed) {
    Case test = plain_case(seed, true);
    const RnnOutput trained = test.rnn.forward(test.input);
    test.input.training = false;
    for (const RnnOutput& output : {test.rnn.forward(test.input), FrozenRnn(test.rnn).forward(test.input)}) {
      EXPECT_TRUE(same_bits({output.y, output.h, output.c}, {trained.y, trained.h, trained.c}))
          << describe(test);
    }
  }
}

TEST(SameBits, WhenASingleStepReadsTheWeightsWhereTheyLie) {
  for (const int64_t batch : {1, 3}) {
    const Case test = make_case({.mode = RnnMode::GRU, .input_size = 268, .hidden_size = 36}, 1, batch);
    const RnnInput input{test.input.x, test.input.h};
    const Tensor expected = FrozenRnn(test.rnn).forward(input).y;
    for_each_isa([&] { EXPECT_TRUE(same_bits(test.rnn.forward(input).y, expected)); });
  }
}

TEST(SameBits, WhenTheGradientOfASingleStepPacksNoWeights) {
  const Case many = make_case({.mode = RnnMode::GRU, .input_size = 701, .hidden_size = 131}, 1, 12);
  const Tensor dx = run(many)[3];
  for (const int64_t batch : {1, 7}) {
    Case few = many;
    for (Tensor* const tensor : {&few.input.x, &few.input.h, &few.upstream.y, &few.upstream.h})
      *tensor = slice(*tensor, 1, 0, batch);
    for_each_isa([&] { EXPECT_TRUE(same_bits(run(few)[3], slice(dx, 1, 0, batch))); });
  }
}

TEST(SameBits, PackedOrPadded) {
  Case padded = make_case({.mode = RnnMode::LSTM,
                           .input_size = 2,
                           .hidden_size = 5,
                           .num_layers = 2,
                           .dropout = 0.5,
                           .bidirectional = true},
                          4, 3);
  padded.input.lengths = {2, 4, 3};
  const auto pack = [](const Tensor& tensor) {
    const int64_t width = tensor.shape()[2];
    Tensor packed = Tensor::empty({9, width});
    float* to = packed.data();
    for (const int64_t row : {1, 2, 0, 4, 5, 3, 7, 8, 10})
      to = std::copy_n(tensor.data() + row * width, width, to);
    return packed;
  };
  Case packed = padded;
  packed.input.lengths.reset();
  packed.input.packing = {{3, 3, 2, 1}, {1, 2, 0}};
  packed.input.x = pack(padded.input.x);
  packed.upstream.y = pack(padded.upstream.y);
  Results expected = run(padded);
  for (const int sequences : {0, 3}) expected[sequences] = pack(expected[sequences]);
  EXPECT_TRUE(same_bits(run(packed), expected));
}

TEST(SameBits, WhateverTheFloatingPointModeOfTheCallersThreads) {
  const Case test = threaded_cases()[4];
  // Subnormal inputs that matter, which denormals-are-zero would drop.
  for (float& value : test.input.x.values()) value *= 0x1p-127F;
  for (float& value : test.rnn.weights()[0].values()) value *= 0x1p127F;
  const Results expected = run(test);
#if defined(__x86_64__)
  constexpr uint64_t flush_to_zero = 0x8040;
#else
  constexpr uint64_t flush_to_zero = 1 << 24;
#endif
  std::fesetround(FE_UPWARD);
  const uint64_t hostile = IeeeFloatMode::read() | flush_to_zero;
  IeeeFloatMode::write(hostile);
  const Results results = run(test, 2);  // workers that start now inherit the mode
  const uint64_t after = IeeeFloatMode::read();
  IeeeFloatMode::write(IeeeFloatMode::kIeee);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(after, hostile);
  EXPECT_TRUE(same_bits(results, expected));
}

// Gradient descent on the squared output, from `random` on. Returns where the random stream stopped.
RandomState train(const Rnn& rnn, RnnInput input, RandomState random, int updates, int threads) {
  for (int update = 0; update < updates; ++update) {
    input.random = random;
    const RnnOutput output = rnn.forward(input, {threads});
    const RnnGradients gradients =
        rnn.backward(input, output.tape, {.y = output.y, .h = output.h}, {threads});
    for (size_t i = 0; i < gradients.weights.size(); ++i) {
      const float* gradient = gradients.weights[i].data();
      for (float& weight : rnn.weights()[i].values()) weight -= 0x1p-12F * *gradient++;
    }
    random = output.random;
  }
  return random;
}

Case training_case(RnnMode mode) {
  const int64_t hidden = mode == RnnMode::LSTM || mode == RnnMode::GRU ? 21 : 37;
  return make_case({mode, 11, hidden, 2, true, false, 0.25, true, mode == RnnMode::LSTM ? 13 : 0}, 40, 19,
                   true);
}

// FNV-1a of the weights after a short run in each mode.
uint64_t training_digest(int threads) {
  uint64_t digest = 0xcbf29ce484222325;
  for (const RnnMode mode : kModes) {
    const Case test = training_case(mode);
    train(test.rnn, test.input, {2026, 0}, 3, threads);
    for (const Tensor& weight : test.rnn.weights()) {
      for (const std::byte byte : std::as_bytes(weight.values())) {
        digest = (digest ^ static_cast<uint64_t>(byte)) * 0x100000001b3;
      }
    }
  }
  return digest;
}

// Changes only with a formula, the summation order or the random stream.
constexpr uint64_t kTrainingDigest = 0x4ba9dfea60a2c303;

TEST(SameBits, ATrainingRunHasOneDigestOnEveryInstructionSetAndAnyThreads) {
  for_each_isa([] {
    for (const int threads : {1, 2, 3})
      EXPECT_EQ(training_digest(threads), kTrainingDigest) << threads << " threads";
  });
}

TEST(SameBits, AcrossStopAndResume) {
  const Case unbroken = training_case(RnnMode::LSTM);
  train(unbroken.rnn, unbroken.input, {7, 0}, 4, 1);

  const Case stopped = training_case(RnnMode::LSTM);
  const RandomState saved_random = train(stopped.rnn, stopped.input, {7, 0}, 2, 1);
  for_each_isa([&] {
    std::vector<Tensor> saved;
    for (const Tensor& weight : stopped.rnn.weights()) saved.push_back(weight.clone());
    const Rnn resumed(stopped.rnn.config(), saved);
    train(resumed, stopped.input, saved_random, 2, 2);
    EXPECT_TRUE(same_bits(resumed.weights(), unbroken.rnn.weights()));
  });
}

}  // namespace
}  // namespace rondel::testing
