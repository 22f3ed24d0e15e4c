// Empty batches, padding, NaN and subnormals.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/backend.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

bool all_zero(const Tensor& tensor) {
  return std::ranges::all_of(tensor.values(), [](float value) { return value == 0; });
}

bool all_nan(const Tensor& tensor) {
  return std::ranges::all_of(tensor.values(), [](float value) { return std::isnan(value); });
}

void expect_nothing_happens(const Case& test) {
  SCOPED_TRACE(describe(test));
  const Results results = run(test, 2);
  EXPECT_EQ(results[0].shape(), test.upstream.y.shape());
  EXPECT_TRUE(all_zero(results[0]) && all_zero(results[3]));
  EXPECT_TRUE(same_bits({results[1], results[2]}, {test.input.h, test.input.c}));
  EXPECT_TRUE(same_bits({results[4], results[5]}, {test.upstream.h, test.upstream.c}));
  EXPECT_TRUE(std::all_of(results.begin() + 6, results.end(), all_zero));
}

TEST(Values, AnEmptyBatchOrZeroStepsGiveEmptyOutputAndKeepTheState) {
  for (const RnnMode mode : kModes) {
    for (const bool batch_first : {false, true}) {
      const RnnConfig config{mode, 3, 5, 2, true, batch_first, 0.5, true};
      expect_nothing_happens(make_case(config, 0, 4));
      expect_nothing_happens(make_case(config, 0, 4, true));
      expect_nothing_happens(make_case(config, 4, 0));
      expect_nothing_happens(make_case(config, int64_t{1} << 40, 0, true));
      Case all_empty = make_case(config, 4, 2);
      all_empty.input.lengths = {0, 0};
      expect_nothing_happens(all_empty);
    }
  }
}

TEST(Values, ARowOfLengthZeroKeepsItsState) {
  Case test =
      make_case({.mode = RnnMode::LSTM, .input_size = 3, .hidden_size = 5, .bidirectional = true}, 4, 3);
  test.input.lengths = {3, 0, 4};
  const Results results = run(test);
  const auto row = [](const Tensor& tensor) { return slice(tensor, 1, 1, 2); };
  EXPECT_TRUE(all_zero(row(results[0])));
  EXPECT_TRUE(same_bits({row(results[1]), row(results[2])}, {row(test.input.h), row(test.input.c)}));
  EXPECT_TRUE(same_bits({row(results[4]), row(results[5])}, {row(test.upstream.h), row(test.upstream.c)}));
}

TEST(Values, PaddingIsNeverRead) {
  for (const RnnMode mode : kModes) {
    const Case test = make_case({mode, 3, 11, 2, true, false, 0.2, true}, 6, 9, true);
    const Results expected = run(test);
    for (const Tensor& tensor : {test.input.x, test.upstream.y}) {
      const int64_t width = tensor.shape()[2];
      for (int64_t row = 0; row < 54; ++row) {
        if (row / 9 >= (*test.input.lengths)[row % 9]) std::fill_n(tensor.data() + row * width, width, kNan);
      }
    }
    EXPECT_TRUE(same_bits(run(test), expected)) << describe(test);
  }
}

TEST(Values, TheKernelsGetAsManyRowsAsTheLengthsAddUpTo) {
  static const Backend<float>& real = cpu_backend();
  static int64_t rows = 0;
  Backend<float> counting = real;
  counting.forward = [](const LayerForward<float>& args, float* scratch, const WorkerContext& workers) {
    rows += args.schedule.rows();
    real.forward(args, scratch, workers);
  };
  counting.backward = [](const LayerBackward<float>& args, float* scratch, const WorkerContext& workers) {
    rows += args.schedule.rows();
    real.backward(args, scratch, workers);
  };
  Case test = make_case({RnnMode::LSTM, 3, 5}, 1000, 4);
  test.input.lengths = {2, 900, 1, 7};
  use_cpu_backend(counting);
  run(test);
  use_cpu_backend(real);
  EXPECT_EQ(rows, 2 * 910);
}

TEST(Values, NanComesOutInItsOwnRowOnly) {
  for_each_isa([] {
    for (const RnnMode mode : kModes) {
      const Case test = make_case({mode, 3, 11, 2}, 5, 7);
      const Results clean = run(test);
      test.input.x.data()[size_t{2 * 7 + 4} * 3] = kNan;  // step 2 of row 4
      const Results results = run(test);
      EXPECT_TRUE(all_nan(slice(slice(results[0], 1, 4, 5), 0, 2, 5))) << describe(test);
      EXPECT_TRUE(same_bits(slice(results[0], 0, 0, 2), slice(clean[0], 0, 0, 2))) << describe(test);
      for (int i = 0; i < 6; ++i) {
        EXPECT_TRUE(same_bits(slice(results[i], 1, 0, 4), slice(clean[i], 1, 0, 4))) << describe(test);
        EXPECT_TRUE(same_bits(slice(results[i], 1, 5, 7), slice(clean[i], 1, 5, 7))) << describe(test);
      }
    }
  });
}

TEST(Values, InfiniteInputSaturatesTheGates) {
  for (const RnnMode mode : {RnnMode::LSTM, RnnMode::GRU, RnnMode::RNN_TANH}) {
    const Case test = make_case({mode, 3, 11}, 5, 2);
    test.input.x.data()[7] = std::numeric_limits<float>::infinity();
    const Results exact = run(to_float64(test));
    for_each_isa([&] {
      const Results ours = run(test);
      for (const int i : {0, 3}) EXPECT_LT(relative_error(ours[i], exact[i]), 1e-5) << describe(test);
    });
  }
}

// With no input and no bias the state decays through the subnormal range, and so does a gradient that
// enters at the last step alone.
TEST(Values, NoSubnormalLingersInStateOrGradients) {
  for (const RnnMode mode : kModes) {
    for (int64_t projection = 0; projection <= (mode == RnnMode::LSTM ? 5 : 0); projection += 5) {
      Case test = make_case({mode, 3, 11, 1, false, false, 0.0, false, projection}, 600, 2);
      std::ranges::fill(test.input.x.values(), 0.0F);
      test.upstream.y = {};
      Results results = run(test);
      EXPECT_TRUE(all_zero(results[1]) && all_zero(results[4])) << describe(test);
      results.resize(6);
      results.push_back(test.rnn.forward(test.input).tape.values);
      for (const Tensor& tensor : results) {
        EXPECT_EQ(std::ranges::count_if(tensor.values(),
                                        [](float v) { return std::fpclassify(v) == FP_SUBNORMAL; }),
                  0)
            << describe(test);
      }
    }
  }
}

TEST(Values, WeightsStartUniformWithinTheBoundOfPyTorch) {
  const RnnConfig config{.mode = RnnMode::GRU, .input_size = 50, .hidden_size = 100};
  const Rnn rnn(config, 3);
  const auto values = rnn.weight("weight_hh_l0").values();
  const auto [least, most] = std::ranges::minmax(values);
  EXPECT_NEAR(least, -0.1F, 1e-4F);
  EXPECT_NEAR(most, 0.1F, 1e-4F);
  EXPECT_NEAR(std::ranges::count_if(values, [](float value) { return value > 0.05F; }), 7500, 300);
  EXPECT_TRUE(same_bits(rnn.weights(), Rnn(config, 3).weights()));
  EXPECT_FALSE(same_bits(rnn.weights(), Rnn(config, 4).weights()));
}

}  // namespace
}  // namespace rondel::testing
