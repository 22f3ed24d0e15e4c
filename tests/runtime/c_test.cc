// The C interface.
#include <gtest/gtest.h>

#include <algorithm>

#include "rondel/layers.h"
#include "rondel/rondel.h"
#include "support/files.h"
#include "support/sampler.h"

namespace rondel::testing {
namespace {

std::vector<float> floats_in(const rondel_tensor& tensor) {
  const auto values =
      TensorView{tensor.data, DType::float32, {tensor.shape, static_cast<size_t>(tensor.rank)}}.values();
  return {values.begin(), values.end()};
}

class CInterface : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(rondel_model_load(kSamplerPath, 1, &model), RONDEL_OK); }
  void TearDown() override {
    rondel_model_free(model);
    rondel_results_free(results);
    std::ranges::for_each(streams, rondel_stream_free);
  }

  std::vector<float> step(rondel_stream* stream) {
    EXPECT_EQ(rondel_stream_step(stream, &frame, 1), RONDEL_OK);
    EXPECT_EQ(rondel_stream_results(stream, &tensors, &count), RONDEL_OK);
    return floats_in(tensors[0]);
  }

  Sampler sampler;
  rondel_tensor frame{sampler.clip.data(), RONDEL_FLOAT32, 2, sampler.shape.data()};
  rondel_model* model = nullptr;
  rondel_results* results = nullptr;
  rondel_stream* streams[2] = {};
  const rondel_tensor* tensors = nullptr;
  size_t count = 0;
};

TEST_F(CInterface, NamesItsPortsAndTakesAShapeAndAPrecision) {
  const rondel_port* ports = nullptr;
  EXPECT_EQ(rondel_version(), version());
  EXPECT_EQ(rondel_model_set_precision(model, "int4"), RONDEL_BAD_INPUT);
  ASSERT_EQ(rondel_model_set_precision(model, "int8"), RONDEL_OK);
  const std::string input = sampler.model.inputs()[0].name;
  ASSERT_EQ(rondel_model_set_shape(model, input.c_str(), sampler.shape.data(), 2), RONDEL_OK);
  ASSERT_EQ(rondel_model_outputs(model, &ports, &count), RONDEL_OK);
  ASSERT_EQ(count, sampler.model.outputs().size());
  ASSERT_EQ(rondel_stream_create(model, streams), RONDEL_OK);
  ASSERT_EQ(rondel_stream_outputs(streams[0], &ports, &count), RONDEL_OK);
  EXPECT_EQ(count, sampler.model.outputs().size() - 1);
  ASSERT_EQ(rondel_stream_state_ports(streams[0], &ports, &count), RONDEL_OK);
  EXPECT_STREQ(ports[0].name, "h");
}

TEST_F(CInterface, ReservesAndCancels) {
  ASSERT_EQ(rondel_stream_create(model, streams), RONDEL_OK);
  EXPECT_EQ(rondel_stream_reserve(streams[0], &frame, 0), RONDEL_BAD_ARGUMENT);
  ASSERT_EQ(rondel_stream_reserve(streams[0], &frame, 1), RONDEL_OK);
  const std::vector<float> expected = step(streams[0]);
  int polls = 0;
  rondel_set_cancel_callback([](void* counter) { return ++*static_cast<int*>(counter) > 1 ? 1 : 0; }, &polls);
  const std::vector<float> clip(100'000);
  EXPECT_EQ(rondel_stream_run_clip(streams[0], clip.data(), clip.size(), &results), RONDEL_CANCELLED);
  rondel_set_cancel_callback(nullptr, nullptr);
  ASSERT_EQ(rondel_stream_reset(streams[0]), RONDEL_OK);
  EXPECT_EQ(step(streams[0]), expected);
}

TEST_F(CInterface, ARunAStepAndABatchAgreeAndStateMoves) {
  const std::vector<float> zeros(6);
  const int64_t state_shape[] = {1, 1, 6};
  const rondel_tensor inputs[] = {frame, {zeros.data(), RONDEL_FLOAT32, 3, state_shape}, {}};
  ASSERT_EQ(rondel_model_run(model, inputs, 3, &results), RONDEL_OK);
  ASSERT_EQ(rondel_results_get(results, &tensors, &count), RONDEL_OK);
  const std::vector<float> first = floats_in(tensors[0]);
  for (rondel_stream*& stream : streams) ASSERT_EQ(rondel_stream_create(model, &stream), RONDEL_OK);
  rondel_model_free(std::exchange(model, nullptr));
  EXPECT_EQ(step(streams[0]), first);

  rondel_results_free(results);
  ASSERT_EQ(rondel_stream_get_state(streams[0], &results), RONDEL_OK);
  ASSERT_EQ(rondel_results_get(results, &tensors, &count), RONDEL_OK);
  ASSERT_EQ(rondel_stream_set_state(streams[1], tensors, count), RONDEL_OK);
  EXPECT_EQ(step(streams[1]), step(streams[0]));

  ASSERT_EQ(rondel_stream_reset(streams[1]), RONDEL_OK);
  const rondel_tensor frames[] = {frame, frame};
  ASSERT_EQ(rondel_step_many(streams, 2, frames, 1), RONDEL_OK);
  ASSERT_EQ(rondel_stream_results(streams[1], &tensors, &count), RONDEL_OK);
  EXPECT_EQ(floats_in(tensors[0]), first);
}

TEST_F(CInterface, TheStateOfARandomModelHasItsPosition) {
  // An ONNX file of opset 17, in which y = RandomUniformLike(x) for a float32 x of any shape.
  constexpr char file[] =
      "\x08\x08\x42\x02\x10\x11\x3A\x2B\x0A\x19\x0A\x01x\x12\x01y\x22\x11RandomUniformLike"
      "\x5A\x09\x0A\x01x\x12\x04\x0A\x02\x08\x01\x62\x03\x0A\x01y";
  rondel_model_free(model);
  ASSERT_EQ(rondel_model_parse(file, sizeof file - 1, 1, &model), RONDEL_OK) << rondel_last_error();
  for (rondel_stream*& stream : streams) ASSERT_EQ(rondel_stream_create(model, &stream), RONDEL_OK);
  const std::vector<float> first = step(streams[0]);
  ASSERT_EQ(rondel_stream_get_state(streams[0], &results), RONDEL_OK);
  ASSERT_EQ(rondel_results_get(results, &tensors, &count), RONDEL_OK);
  ASSERT_EQ(rondel_stream_set_state(streams[1], tensors, count), RONDEL_OK);
  const std::vector<float> second = step(streams[1]);
  EXPECT_NE(second, first);
  EXPECT_EQ(second, step(streams[0]));
}

TEST_F(CInterface, ManyFramesInOneCallAreSteps) {
  for (rondel_stream*& stream : streams) ASSERT_EQ(rondel_stream_create(model, &stream), RONDEL_OK);
  const int64_t shape[] = {1, sampler.shape[0], sampler.shape[1]};
  const rondel_tensor frames{frame.data, RONDEL_FLOAT32, 3, shape};
  const std::vector<float> expected = step(streams[0]);
  ASSERT_EQ(rondel_stream_run_frames(streams[1], &frames, 1, &results), RONDEL_OK);
  ASSERT_EQ(rondel_results_get(results, &tensors, &count), RONDEL_OK);
  EXPECT_EQ(floats_in(tensors[0]), expected);
  EXPECT_EQ(step(streams[1]), step(streams[0]));
}

TEST_F(CInterface, RecordsHowAModelStreams) {
  const std::string bytes = read_file(RONDEL_TEST_DATA "/sampler.onnx");
  rondel_model_free(model);
  ASSERT_EQ(rondel_model_parse(bytes.data(), bytes.size(), 1, &model), RONDEL_OK);
  const int64_t gain = 2;
  const rondel_tensor fixed{&gain, RONDEL_INT64, 0, nullptr};
  const rondel_framing framing{16, 12, 4, 8000, nullptr};
  ASSERT_EQ(rondel_model_add_state(model, "h", "h_next"), RONDEL_OK);
  ASSERT_EQ(rondel_model_set_fixed(model, "gain", &fixed), RONDEL_OK);
  ASSERT_EQ(rondel_model_set_framing(model, &framing), RONDEL_OK);
  const TemporaryFolder folder;
  ASSERT_EQ(rondel_model_save(model, (folder.path / "m.rondel").string().c_str()), RONDEL_OK);
  const Tensor expected = Stream(Model::load(folder.path / "m.rondel")).run_clip(sampler.clip)[0];

  ASSERT_EQ(rondel_stream_create(model, streams), RONDEL_OK);
  const rondel_port* ports = nullptr;
  ASSERT_EQ(rondel_stream_inputs(streams[0], &ports, &count), RONDEL_OK);
  ASSERT_EQ(count, 1U);
  EXPECT_STREQ(ports[0].name, "x");
  ASSERT_EQ(rondel_stream_run_clip(streams[0], sampler.clip.data(), sampler.clip.size(), &results),
            RONDEL_OK);
  ASSERT_EQ(rondel_results_get(results, &tensors, &count), RONDEL_OK);
  EXPECT_TRUE(std::ranges::equal(floats_in(tensors[0]), expected.values()));
}

TEST_F(CInterface, StreamsWithoutStateOnlyIfFramesAreSaidToBeIndependent) {
  rondel_model_free(model);
  ASSERT_EQ(rondel_model_load(RONDEL_TEST_DATA "/0.1.0/trained.rondel", 1, &model), RONDEL_OK);
  EXPECT_EQ(rondel_stream_create(model, streams), RONDEL_BAD_INPUT);
  ASSERT_EQ(rondel_model_set_independent(model, 1), RONDEL_OK);
  EXPECT_EQ(rondel_stream_create(model, streams), RONDEL_OK);
}

TEST_F(CInterface, StreamsAlongATimeAxis) {
  const TemporaryFolder folder;
  const Model same = layers::gru(4).initialize(Tensor::zeros({1, 2, 3})).to_model();
  same.save(folder.path / "m.rondel");
  rondel_model_free(model);
  ASSERT_EQ(rondel_model_load((folder.path / "m.rondel").string().c_str(), 1, &model), RONDEL_OK);
  ASSERT_EQ(rondel_model_set_time_axis(model, "x", 1), RONDEL_OK);
  ASSERT_EQ(rondel_stream_create_with(model, nullptr, streams), RONDEL_OK);
  const Shape shape{1, 2, 3};
  frame = {sampler.clip.data(), RONDEL_FLOAT32, 3, shape.data()};
  const Tensor expected = same.run({{"x", Tensor::borrow(sampler.clip.data(), shape)}}).at("y");
  int64_t delay = -1;
  ASSERT_EQ(rondel_stream_delay(streams[0], &delay), RONDEL_OK);
  EXPECT_EQ(delay, 0);
  EXPECT_TRUE(std::ranges::equal(step(streams[0]), expected.values()));

  ASSERT_EQ(rondel_stream_state_bytes(streams[0], &count), RONDEL_OK);
  std::vector<std::byte> state(count);
  EXPECT_EQ(rondel_stream_save_state(streams[0], state.data(), 1), RONDEL_BAD_INPUT);
  ASSERT_EQ(rondel_stream_save_state(streams[0], state.data(), state.size()), RONDEL_OK);
  const std::vector<float> second = step(streams[0]);
  ASSERT_EQ(rondel_stream_reset_row(streams[0], 0), RONDEL_OK);
  EXPECT_TRUE(std::ranges::equal(step(streams[0]), expected.values()));
  ASSERT_EQ(rondel_stream_flush(streams[0]), RONDEL_OK);
  ASSERT_EQ(rondel_stream_load_state(streams[0], state.data(), state.size()), RONDEL_OK);
  EXPECT_EQ(step(streams[0]), second);
}

TEST_F(CInterface, PlaysAnAmpInPlace) {
  rondel_options options = RONDEL_OPTIONS_INIT;
  options.max_block = 16;
  rondel_model_free(model);
  ASSERT_EQ(rondel_model_load_with(kAmpPath, &options, &model), RONDEL_OK);
  const char* loudness = nullptr;
  ASSERT_EQ(rondel_model_get_metadata(model, "loudness", &loudness), RONDEL_OK);
  EXPECT_STREQ(loudness, "-20");

  rondel_audio* audio = nullptr;
  ASSERT_EQ(rondel_audio_create(model, &options, &audio), RONDEL_OK);
  int64_t latency = -1;
  EXPECT_EQ(rondel_audio_latency(audio, &latency, nullptr), RONDEL_OK);
  EXPECT_EQ(latency, 0);
  std::vector<float> samples(sampler.clip.begin(), sampler.clip.begin() + 40);
  const Tensor expected =
      Model::load(kAmpPath).run({{"input", Tensor::borrow(samples.data(), {40})}}).at("output");
  float* const channel = samples.data();
  size_t nbytes = 0;
  ASSERT_EQ(rondel_audio_state_bytes(audio, &nbytes), RONDEL_OK);
  std::vector<std::byte> first_state(nbytes);
  ASSERT_EQ(rondel_audio_save_state(audio, first_state.data(), nbytes), RONDEL_OK);
  std::vector<float> noise = samples;
  float* const other = noise.data();
  EXPECT_EQ(rondel_audio_process(audio, &other, &other, noise.size(), nullptr), RONDEL_OK);
  ASSERT_EQ(rondel_audio_load_state(audio, first_state.data(), nbytes), RONDEL_OK);
  int64_t steps = 0;
  EXPECT_EQ(rondel_audio_process(audio, &channel, &channel, samples.size(), &steps), RONDEL_OK);
  EXPECT_EQ(steps, 3);
  EXPECT_TRUE(std::ranges::equal(samples, expected.values()));
  EXPECT_EQ(rondel_audio_load_state(audio, channel, 8), RONDEL_BAD_INPUT);
  rondel_audio_free(audio);
}

TEST_F(CInterface, ErrorsAreStatusesWithMessages) {
  rondel_model* other = nullptr;
  EXPECT_EQ(rondel_model_load("missing.onnx", 1, &other), RONDEL_BAD_INPUT);
  EXPECT_NE(std::string(rondel_last_error()).find("missing.onnx"), std::string::npos);
  EXPECT_EQ(rondel_model_load(nullptr, 1, &other), RONDEL_BAD_ARGUMENT);
  EXPECT_EQ(rondel_stream_step(nullptr, &frame, 1), RONDEL_BAD_ARGUMENT);
  EXPECT_EQ(rondel_model_add_state(model, "h", "gone"), RONDEL_BAD_INPUT);
  ASSERT_EQ(rondel_stream_create(model, streams), RONDEL_OK);
  frame.rank = 1;
  EXPECT_EQ(rondel_stream_step(streams[0], &frame, 1), RONDEL_BAD_INPUT);
  EXPECT_NE(std::string(rondel_last_error()).find("input \"x\""), std::string::npos);
  frame.dtype = 99;
  EXPECT_EQ(rondel_stream_step(streams[0], &frame, 1), RONDEL_BAD_ARGUMENT);
}

}  // namespace
}  // namespace rondel::testing
