// The kernels against the float64 reference, and the reference against finite differences. The Python
// tests hold both to PyTorch.
#include <algorithm>
#include <limits>
#include <numeric>

#include "support/cases.h"

namespace rondel::testing {
namespace {

void expect_agreement(const Case& test) { testing::expect_agreement(test, run(test)); }

TEST(Agreement, RandomConfigurationsMatchTheReference) {
  for (uint32_t seed = 0; seed < 160; ++seed) expect_agreement(random_case(seed));
}

TEST(Agreement, LargerLayersMatchTheReference) {
  for (const Case& test : threaded_cases()) expect_agreement(test);
}

TEST(Agreement, EveryWidthAndBatchAroundATileMatchesTheReference) {
  for (int64_t size = 1; size <= 50; ++size) {
    expect_agreement(
        make_case({.mode = RnnMode::GRU, .input_size = 51 - size, .hidden_size = size}, 2, 1 + size % 14));
  }
}

double loss_of(const Case& test) {
  const RnnOutput output = test.rnn.forward(test.input);
  const auto dot = [](const Tensor& a, const Tensor& b) {
    return std::inner_product(a.data<double>(), a.data<double>() + a.numel(), b.data<double>(), 0.0);
  };
  return dot(output.y, test.upstream.y) + dot(output.h, test.upstream.h) + dot(output.c, test.upstream.c) +
         dot(output.c_sequence, test.upstream.c_sequence);
}

TEST(Agreement, TheReferenceMatchesFiniteDifferences) {
  for (uint32_t choice = 0; choice < 8; ++choice) {
    const RnnMode mode = kModes[choice % 4];
    const RnnConfig config{mode, 2, 3, 2, true, false, 0.25, true, mode == RnnMode::LSTM ? 2 : 0};
    const Case plain = make_case(config, 4, 3, true);
    const Case test = to_float64(choice < 4 ? plain : with_variants(plain, 15));
    const Results results = run(test);
    std::vector<Tensor> leaves{test.input.x, test.input.h, test.input.c};
    leaves.insert(leaves.end(), test.rnn.weights().begin(), test.rnn.weights().end());
    for (size_t leaf = 0; leaf < leaves.size(); ++leaf) {
      const double* gradient = results[3 + leaf].data<double>();
      for (double& value : leaves[leaf].values<double>()) {
        constexpr double step = 1e-6;
        value += step;
        const double above = loss_of(test);
        value -= 2 * step;
        const double below = loss_of(test);
        value += step;
        ASSERT_NEAR(*gradient++, (above - below) / (2 * step), 1e-7) << describe(test) << ", leaf " << leaf;
      }
    }
  }
}

TEST(Agreement, EachGradientAloneIsTheSameAsAmongTheOthers) {
  for (const RnnMode mode : {RnnMode::LSTM, RnnMode::GRU}) {
    const Case test =
        make_case({mode, 3, 9, 3, true, true, 0.2, true, mode == RnnMode::LSTM ? 4 : 0}, 5, 4, true);
    const Results all = run(test);
    const RnnTape tape = test.rnn.forward(test.input).tape;
    for (size_t wanted = 3; wanted < all.size(); ++wanted) {
      if (!all[wanted].defined()) continue;
      Results one(all.size());
      one[wanted] = Tensor::zeros(all[wanted].shape());
      test.rnn.backward_into(test.input, tape, test.upstream,
                             {one[3], one[4], one[5], {one.begin() + 6, one.end()}});
      EXPECT_TRUE(same_bits(one[wanted], all[wanted])) << describe(test) << ", tensor " << wanted;
    }
  }
}

TEST(Agreement, WhatIsLeftOutCountsAsZero) {
  Case zeros =
      make_case({.mode = RnnMode::LSTM, .input_size = 3, .hidden_size = 9, .bidirectional = true}, 5, 4);
  for (const Tensor& tensor : {zeros.input.h, zeros.input.c, zeros.upstream.y, zeros.upstream.c}) {
    std::ranges::fill(tensor.values(), 0.0F);
  }
  Case absent = zeros;
  absent.input.h = absent.input.c = absent.upstream.y = absent.upstream.c = {};
  const Results expected = run(zeros);
  EXPECT_TRUE(same_bits(run(absent), expected));

  RnnOutput only_h{.h = Tensor::empty(expected[1].shape())};
  absent.rnn.forward_into(absent.input, only_h);
  EXPECT_TRUE(same_bits(only_h.h, expected[1]));
}

}  // namespace
}  // namespace rondel::testing
