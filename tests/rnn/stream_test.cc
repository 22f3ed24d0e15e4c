#include <algorithm>

#include "rondel/rnn_stream.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

// Feeds x to the stream in pieces of 1, 2, 4, ... steps.
Tensor step_through(RnnStream& stream, const Tensor& x, int64_t output_size) {
  const int64_t steps = x.shape()[0];
  const int64_t batch = x.shape()[1];
  Tensor y = Tensor::empty({steps, batch, output_size});
  for (int64_t done = 0; done < steps; done = 2 * done + 1) {
    const auto piece = [&](const Tensor& tensor) {
      const int64_t per_step = batch * tensor.shape()[2];
      return tensor.values().subspan(done * per_step, std::min(done + 1, steps - done) * per_step);
    };
    stream.step(piece(x), piece(y));
  }
  return y;
}

void expect_stream_matches_forward(const Case& test, int threads) {
  const RnnOutput expected = test.rnn.forward({test.input.x, test.input.h, test.input.c});
  RnnStream stream(FrozenRnn(test.rnn), test.input.x.shape()[1], {threads});
  std::ranges::copy(test.input.h.values(), stream.h().data());
  std::ranges::copy(test.input.c.values(), stream.c().data());
  const Tensor y = step_through(stream, test.input.x, test.rnn.config().output_size());
  EXPECT_TRUE(same_bits({y, stream.h(), stream.c()}, {expected.y, expected.h, expected.c})) << describe(test);
}

TEST(Stream, HasTheBitsOfTheWholeSequence) {
  for_each_isa([] {
    for (const RnnMode mode : kModes) {
      const RnnConfig config{mode, 3, 19, 3, true, false, 0.5, false, mode == RnnMode::LSTM ? 7 : 0};
      expect_stream_matches_forward(make_case(config, 260, 1), 1);
      expect_stream_matches_forward(make_case(config, 4, 70), 1);
    }
  });
}

TEST(Stream, HasThemOnSeveralThreads) {
  expect_stream_matches_forward(make_case({RnnMode::LSTM, 5, 130, 2}, 140, 1), 3);
  expect_stream_matches_forward(make_case({RnnMode::GRU, 5, 40, 2}, 16, 40), 2);
}

TEST(Stream, KeepsItsStateApartFromOtherStreamsAndCanReset) {
  const Case test = make_case({RnnMode::LSTM, 3, 9}, 6, 2);
  const FrozenRnn frozen(test.rnn);
  RnnStream first(frozen, 2);
  RnnStream second(frozen, 2);
  const Tensor expected = step_through(first, test.input.x, 9);
  EXPECT_TRUE(same_bits(step_through(second, test.input.x, 9), expected));
  EXPECT_FALSE(same_bits(step_through(first, test.input.x, 9), expected));
  first.reset();
  first.step({}, {});
  EXPECT_TRUE(same_bits(step_through(first, test.input.x, 9), expected));
}

TEST(Frozen, KeepsTheWeightsItWasMadeFrom) {
  const Case test = make_case({RnnMode::GRU, 3, 9}, 6, 2);
  const FrozenRnn frozen(test.rnn);
  const Tensor expected = test.rnn.forward({test.input.x}).y;
  for (const Tensor& weight : test.rnn.weights()) std::ranges::fill(weight.values(), 0.0F);
  EXPECT_TRUE(same_bits(frozen.forward({test.input.x}).y, expected));
}

}  // namespace
}  // namespace rondel::testing
