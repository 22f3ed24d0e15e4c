// Each allocation fails in turn. That must be an exception, after which the same objects still work.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "base/checksum.h"
#include "rondel/audio_stream.h"
#include "rondel/rnn.h"
#include "rondel/train.h"
#include "support/allocations.h"
#include "support/sampler.h"

namespace rondel::testing {
namespace {

std::string digest_of(const Tensor& tensor) { return checksum(tensor.raw_data(), tensor.nbytes()); }

// `work` takes what `make` returns, and gives a tensor. A `stride` above 1 tries only some of the
// allocations, as the time grows with the square of their number.
template <class Make, class Work>
void fail_each_allocation(const Make& make, const Work& work, int stride = 1) {
  auto first = make();
  const std::string expected = digest_of(work(first));
  int failures = 0;
  for (int place = 0, count = 1; place < count; place += stride) {
    auto object = make();
    Tensor result;
    allocations = 0;
    failing_allocation = place;
    try {
      result = work(object);
    } catch (const std::exception&) {
      ++failures;
    }
    failing_allocation = -1;
    count = allocations + (result.defined() ? 0 : 1);
    ASSERT_EQ(digest_of(result.defined() ? result : work(object)), expected) << "allocation " << place;
  }
  EXPECT_GT(failures, 0);
}

const Tensor x = Generator(1).draw(Normal{}, {3, 2, 4});

TEST(NoMemory, InALayer) {
  const RnnInput input{.x = x, .lengths = Shape{1, 3}, .training = true};
  fail_each_allocation(
      [] { return Rnn({.mode = RnnMode::GRU, .input_size = 4, .hidden_size = 4}); },
      [&](const Rnn& rnn) { return rnn.backward(input, rnn.forward(input).tape, {.y = x}).x; });
}

TEST(NoMemory, WhileAModelLoadsAndStreams) {
  const Sampler sampler;
  const auto run = [&](const Model& model) { return Stream(model).run_clip(sampler.clip.first(40))[0]; };
  fail_each_allocation([] { return Model::load(kSamplerPath); }, run);
  for (const char* const path : {kSamplerPath, RONDEL_TEST_DATA "/sampler.onnx"}) {
    fail_each_allocation([=] { return path; },
                         [&](const char* file) {
                           const Model model = Model::load(file).with_streaming(sampler.model.streaming());
                           failing_allocation = -1;
                           const int count = allocations;
                           Tensor result = run(model);
                           allocations = count;
                           return result;
                         });
  }
}

TEST(NoMemory, WhileAnAmpIsConvertedAndPlayed) {
  const Tensor clip = Generator(1).draw(Normal{}, {20});
  fail_each_allocation([] { return Model::load(RONDEL_TEST_DATA "/amp.nam"); },
                       [&](const Model& model) {
                         const TensorView block = view_of(clip);
                         return Stream(model).step({&block, 1})[0].clone();
                       },
                       7);
}

TEST(NoMemory, InTheGradientOfAScan) {
  const auto step = [mix = layers::linear(4)](layers::Context& context, const Terms& state,
                                              const Term& frame) {
    const Term h = apply_op("Tanh", {context.call(mix, state[0] * frame + frame)});
    return Terms{h, h};
  };
  fail_each_allocation(
      [&] { return train::Trainer(layers::scan({4}, step).initialize(x), {.update = {train::Sgd{0.1}}}); },
      [](train::Trainer& trainer) {
        if (trainer.steps() == 0) trainer.step({x, x});
        return trainer.layer().parameters().begin()->second.clone();
      },
      7);
}

TEST(NoMemory, WhileAModelIsSaved) {
  const Sampler sampler;
  const std::filesystem::path folder = ::testing::TempDir() + "no-memory-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  fail_each_allocation([&] { return folder / "model.rondel"; },
                       [&](const std::filesystem::path& path) {
                         sampler.model.save(path);
                         return load_safetensors(path).tensors.at("model");
                       });
  EXPECT_EQ(std::filesystem::remove_all(folder), 2);
}

TEST(NoMemory, InATrainingStep) {
  fail_each_allocation(
      [] { return train::Trainer(layers::gru(4).initialize(x), {.update = {train::Sgd{0.1}}}); },
      [](train::Trainer& trainer) {
        if (trainer.steps() == 0) trainer.step({x, x});
        return trainer.state().at("parameters.weight_hh_l0");
      });
}

}  // namespace
}  // namespace rondel::testing
