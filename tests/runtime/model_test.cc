// Models and streams in C++, which also run under the sanitizers and on Arm. Python has the wider tests.
#include <gtest/gtest.h>

#include <thread>

#include "base/checksum.h"
#include "rondel/train.h"
#include "support/sampler.h"

namespace rondel::testing {
namespace {

std::string digest(const TensorView& view) { return checksum(view.data, view.nbytes()); }

TEST(Model, MatchesOnnxRuntimeWithTheSameBitsOnEveryCpu) {
  const Sampler sampler;
  const Model imported =
      Model::load(RONDEL_TEST_DATA "/sampler.onnx").with_streaming(sampler.model.streaming());
  for (const Model& model : {sampler.model, imported}) {
    const Tensor y = Stream(model).run_clip(sampler.clip)[0];
    const Tensor& expected = sampler.stored.at("y");
    ASSERT_EQ(y.shape(), expected.shape());
    for (int64_t i = 0; i < y.numel(); ++i) EXPECT_NEAR(y.data()[i], expected.data<const float>()[i], 1e-5);
    EXPECT_EQ(digest(view_of(y)), "0709d5c8e6bf2330");
  }
}

TEST(Model, StreamsOnThreadsAndInABatchGetTheBitsThatEachGetsAlone) {
  const Sampler sampler;
  constexpr size_t count = 5;
  std::vector<std::string> alone(count);
  std::vector<std::jthread> threads;
  for (size_t s = 0; s < count; ++s) {
    threads.emplace_back([&, s] {
      Stream stream(sampler.model);
      for (size_t step = 0; step < 20; ++step) {
        const TensorView frame = sampler.frame(s * step);
        alone[s] = digest(stream.step({&frame, 1})[0]);
      }
    });
  }
  threads.clear();

  std::vector<Stream> streams;
  std::vector<Stream*> all;
  streams.reserve(count);
  for (size_t s = 0; s < count; ++s) all.push_back(&streams.emplace_back(sampler.model));
  for (size_t step = 0; step < 20; ++step) {
    std::vector<TensorView> frames;
    for (size_t s = 0; s < count; ++s) frames.push_back(sampler.frame(s * step));
    step_many(all, frames, {.threads = 2});
  }
  for (size_t s = 0; s < count; ++s) EXPECT_EQ(digest(streams[s].results()[0]), alone[s]);
}

TEST(Model, ARowHasTheSameBitsInABatchOfAnySize) {
  const Model model = Sampler().model;
  const auto first_row = [&](int64_t batch) {
    const Tensor y =
        model.run({{"x", Tensor::zeros({batch, 16})}, {"h", Tensor::zeros({1, batch, 6})}}).at("y");
    return checksum(y.raw_data(), 3 * sizeof(float));
  };
  const std::string expected = first_row(1);
  for (int64_t batch = 70; batch > 0; --batch) EXPECT_EQ(first_row(batch), expected);
}

TEST(Model, ACancelledClipLeavesTheStreamUsable) {
  const Sampler sampler;
  Stream stream(sampler.model);
  const std::string expected = digest(view_of(stream.run_clip(sampler.clip)[0]));
  int polls = 0;
  {
    const CancellationScope scope([&] { return ++polls == 3; });
    EXPECT_THROW(stream.run_clip(std::vector<float>(100'000)), Cancelled);
    const CancellationScope uncancellable({});
    EXPECT_NO_THROW(stream.run_clip(sampler.clip));
  }
  EXPECT_EQ(polls, 3);
  stream.reset();
  EXPECT_EQ(digest(view_of(stream.run_clip(sampler.clip)[0])), expected);
}

TEST(Model, AllThreadsLeaveACancelledStepTogether) {
  const Tensor x = Tensor::zeros({8, 300, 8});
  train::Trainer trainer(
      layers::chain({layers::recurrent({.mode = RnnMode::LSTM, .hidden_size = 64, .bidirectional = true}),
                     layers::linear(8)})
          .initialize(x, x),
      {.threads = 4});
  trainer.step({x, x});
  for (int stop_at = 1; trainer.steps() == 1; ++stop_at) {
    const CancellationScope scope([polls = 0, stop_at]() mutable { return ++polls == stop_at; });
    try {
      trainer.step({x, x});
      EXPECT_GT(stop_at, 3);
    } catch (const Cancelled&) {
      EXPECT_EQ(trainer.steps(), 1);
    }
  }
}

}  // namespace
}  // namespace rondel::testing
