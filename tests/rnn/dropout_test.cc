#include <algorithm>

#include "math/philox.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

Case dropout_case(double p) { return make_case({RnnMode::GRU, 3, 37, 3, true, false, p}, 31, 9); }

TEST(Dropout, EachElementTakesItsOwnWordOfTheStream) {
  Case test = dropout_case(0.25);
  test.input.random = {0xfedcba9876543210, (uint64_t{1} << 34U) - 400};  // the counter carries on the way
  constexpr uint64_t words_per_layer = 31 * 9 * 37 + 1;                  // rounded up to a multiple of 4
  for_each_isa([&] {
    const std::vector<Tensor> masks = test.rnn.dropout_masks(test.input).between_layers;
    ASSERT_EQ(masks.size(), 2U);
    for (uint64_t layer = 0; layer < 2; ++layer) {
      uint64_t at = test.input.random.offset + layer * words_per_layer;
      for (const float factor : masks[layer].values()) {
        const uint32_t word = math::philox(test.input.random.seed, at / 4).word[at % 4];
        ASSERT_EQ(factor, word < 0xc0000000 ? 4.0F / 3 : 0.0F) << at;
        ++at;
      }
    }
  });
  EXPECT_EQ(test.rnn.forward(test.input).random.offset, test.input.random.offset + 2 * words_per_layer);
}

TEST(Dropout, TheMasksAreThoseThatForwardApplies) {
  const Case test = make_case({RnnMode::GRU, 3, 5, 2, true, true, 0.5}, 6, 4, true);
  const auto& weights = test.rnn.weights();
  const Rnn first({RnnMode::GRU, 3, 5, 1, true, true}, {weights.begin(), weights.begin() + 4});
  const Rnn second({RnnMode::GRU, 5, 5, 1, true, true}, {weights.begin() + 4, weights.end()});
  const Tensor between =
      first.forward({test.input.x, slice(test.input.h, 0, 0, 1), {}, test.input.lengths}).y;
  const Tensor mask = test.rnn.dropout_masks(test.input).between_layers.front();
  for (int64_t i = 0; i < mask.numel(); ++i) between.data()[i] *= mask.data()[i];
  EXPECT_TRUE(same_bits(second.forward({between, slice(test.input.h, 0, 1, 2), {}, test.input.lengths}).y,
                        test.rnn.forward(test.input).y));
}

TEST(Dropout, BackwardTakesItsMasksFromTheTape) {
  const Case test = dropout_case(0.5);
  const RnnOutput output = test.rnn.forward(test.input);
  const RnnInput moved_on{.x = test.input.x, .training = false, .random = output.random};
  EXPECT_TRUE(same_bits(test.rnn.backward(moved_on, output.tape, test.upstream).x, run(test)[3]));
}

TEST(Dropout, WithoutARandomStateEachPassGetsNewMasks) {
  const RnnConfig config{RnnMode::GRU, 3, 37, 3, true, false, 0.5};
  const Rnn rnn(config);
  RnnInput input{.x = dropout_case(0.5).input.x, .training = true};
  const RnnOutput first = rnn.forward(input);
  const RnnOutput second = rnn.forward(input);
  EXPECT_FALSE(same_bits(first.y, second.y));
  EXPECT_TRUE(same_bits(Rnn(config).forward(input).y, first.y));
  EXPECT_NE(Rnn(config, 1).forward(input).tape.random, second.tape.random);
  EXPECT_THROW(rnn.dropout_masks(input), Error);
  input.random = second.tape.random;
  EXPECT_TRUE(same_bits(rnn.forward(input).y, second.y));
  input.random = {};
  EXPECT_TRUE(same_bits(rnn.forward(input).y, first.y));
}

TEST(Dropout, ActsInTrainingOnly) {
  Case test = dropout_case(0.5);
  const Tensor without = dropout_case(0).rnn.forward(test.input).y;
  EXPECT_FALSE(same_bits(test.rnn.forward(test.input).y, without));
  test.input.training = false;
  const RnnOutput output = test.rnn.forward(test.input);
  EXPECT_TRUE(same_bits(output.y, without));
  EXPECT_EQ(output.random, test.input.random);
  EXPECT_TRUE(test.rnn.dropout_masks(test.input).between_layers.empty());
}

TEST(Dropout, OfOneCutsTheInputOff) {
  const Case test = dropout_case(1.0);
  const Results results = run(test);
  EXPECT_EQ(std::ranges::count(test.rnn.dropout_masks(test.input).between_layers.back().values(), 0.0F),
            31 * 9 * 37);
  std::ranges::fill(test.input.x.values(), 1.0F);
  EXPECT_TRUE(same_bits(run(test)[0], results[0]));
}

}  // namespace
}  // namespace rondel::testing
