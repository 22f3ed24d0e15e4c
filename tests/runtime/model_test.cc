// Models and streams in C++, which also run under the sanitizers and on Arm. Python has the wider tests.
#include <gtest/gtest.h>

#include <thread>

#include "base/checksum.h"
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

TEST(Model, RunsAtMoreSizesThanItKeepsPlansFor) {
  const Model model = Sampler().model;
  const auto first_row = [&](int64_t batch) {
    const Tensor y =
        model.run({{"x", Tensor::zeros({batch, 16})}, {"h", Tensor::zeros({1, batch, 6})}}).at("y");
    return checksum(y.raw_data(), 3 * sizeof(float));
  };
  const std::string expected = first_row(1);
  for (int64_t batch = 70; batch > 0; --batch) EXPECT_EQ(first_row(batch), expected);
}

}  // namespace
}  // namespace rondel::testing
