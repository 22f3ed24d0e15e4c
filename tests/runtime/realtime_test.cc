// A stream's step is safe on an audio thread.
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "rondel/audio_stream.h"
#include "rondel/rnn_stream.h"
#include "rondel/rondel.h"
#include "support/allocations.h"
#include "support/children.h"
#include "support/sampler.h"
#include "support/training.h"
#include "system/process.h"

namespace {
int locks = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
extern "C" int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++locks;
  return __real_pthread_mutex_lock(mutex);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace rondel {
namespace {

using testing::allocations;

class RealTime : public ::testing::Test {
 protected:
  void step_once_then_many() {
    stream_.step(std::span(x_).first(8), std::span(y_).first(40));
    stream_.step(x_, y_);
    stream_.reset();
    for (size_t i = 0; i < 4; ++i) {
      const TensorView frame = sampler_.frame(i);
      const rondel_tensor c_frame{frame.data, RONDEL_FLOAT32, 2, frame.shape.data()};
      const rondel_tensor* results = nullptr;
      size_t count = 0;
      model_stream_.step({&frame, 1});
      if (rondel_stream_step(c_stream_, &c_frame, 1) != RONDEL_OK) std::abort();
      rondel_stream_results(c_stream_, &results, &count);
      if (i == 2) model_stream_.reset();
    }
    model_stream_.load_state(std::span(state_).first(model_stream_.save_state(state_)));
    step_and_reset_a_row();
    for (AudioStream& audio : audio_) play(audio);
  }

  void step_and_reset_a_row() {
    const TensorView frame = sampler_.frame(0);
    batch_stream_.step({&frame, 1});
    batch_stream_.reset(0);
  }

  void play(AudioStream& audio) {
    const float* const input = x_.data();
    float* const output = y_.data();
    for (int64_t samples = 0; samples < 700; samples += 1 + samples / 8) {
      audio.process({&input, 1}, {&output, audio.outputs().size()}, samples);
      if (samples % 5 == 0) audio.load_state(std::span(state_).first(audio.save_state(state_)));
      if (samples == 20) audio.reset();
    }
  }

  // A filter that looks ahead, and a GRU, on the magnitudes of a spectrogram.
  static AudioStream detector() {
    const auto net = layers::chain({layers::conv1d(40, 5), layers::gru(8), layers::linear(1)});
    const Streaming streaming{.shapes = {{"x", {1, 1, 17}}},
                              .framing = Framing{.window = 32, .hop = 8, .context = 16, .stft = "hann"},
                              .time = {{"x", 1}}};
    return AudioStream(net.initialize(Tensor::zeros({1, 9, 17})).to_model(), {.stream = {streaming}});
  }

  void SetUp() override {
    rondel_model* model = nullptr;
    ASSERT_EQ(rondel_model_load(testing::kSamplerPath, 0, &model), RONDEL_OK);
    ASSERT_EQ(rondel_stream_create(model, &c_stream_), RONDEL_OK);
    rondel_model_free(model);
    step_and_reset_a_row();  // the first finds the batch axis
  }
  void TearDown() override { rondel_stream_free(c_stream_); }

 private:
  testing::Sampler sampler_;
  Stream model_stream_{sampler_.model};
  Stream batch_stream_{sampler_.model};
  rondel_stream* c_stream_ = nullptr;
  RnnStream stream_{FrozenRnn(
      Rnn({.mode = RnnMode::LSTM, .input_size = 8, .hidden_size = 200, .num_layers = 3, .proj_size = 40}))};
  AudioStream audio_[3] = {AudioStream(sampler_.model), AudioStream(Model::load(testing::kAmpPath)),
                           detector()};
  std::vector<std::byte> state_ = std::vector<std::byte>(1 << 16);
  std::vector<float> x_ = std::vector<float>(size_t{300} * 8, 1.0F);
  std::vector<float> y_ = std::vector<float>(size_t{300} * 40);
};

TEST_F(RealTime, AStepAllocatesNothingAndTakesNoLockEvenTheFirst) {
  ASSERT_GT(std::exchange(locks, 0), 0);
  ASSERT_GT(allocations.exchange(0), 0);
  step_once_then_many();
  EXPECT_EQ(allocations, 0);
  EXPECT_EQ(locks, 0);
}

TEST(ReservedStream, AllocatesNothingAtAnySizeUpToItsMaximum) {
  const Tensor x = Generator(1).draw(Normal{}, {1, 300, 4});
  const auto net =
      layers::chain({layers::conv1d(8, 5), layers::gru(8), layers::layer_norm(), layers::linear(2)});
  const Model model = net.initialize(x).to_model();
  Stream stream(model, {.streaming = {.independent = true}});
  stream.reserve({{"x", {1, 300, 4}}});
  for (const int64_t length : {7, 1, 300, 2, 299, 64, 3}) {
    const Shape shape{1, length, 4};
    const TensorView block{x.raw_data(), DType::float32, shape};
    allocations = locks = 0;
    const TensorView y = stream.step({&block, 1})[0];
    EXPECT_EQ(allocations + locks, 0) << length;
    const Tensor expected = model.run({{"x", block.clone()}}).at("y");
    EXPECT_TRUE(std::ranges::equal(y.values(), expected.values()));
  }
}

TEST(LongBlock, AllocatesNothingOnceItsResultsHaveTheirFullSize) {
  const Tensor x = Generator(1).draw(Normal{}, {1, 150'000, 4});
  const auto net = layers::chain({layers::conv1d(8, 5), layers::linear(2)});
  Stream stream(net.initialize(Tensor::zeros({1, 9, 4})).to_model(), {.streaming = {.time = {{"x", 1}}}});
  const TensorView block = view_of(x);
  for (int round = 0; round < 2; ++round) stream.step({&block, 1});  // the delay shortens the first result
  allocations = 0;
  for (int round = 0; round < 3; ++round) stream.step({&block, 1});
  EXPECT_EQ(allocations, 0);
}

TEST(WarmTraining, AllocatesNothingAtANewLength) {
  train::Trainer trainer = testing::small_trainer(1, 48);
  for (int round = 0; round < 2; ++round) trainer.step(testing::small_batch(16, 24));
  for (const int64_t length : {9, 23, 14}) {
    const train::Batch batch = testing::small_batch(5, length);
    allocations = 0;
    trainer.step(batch);
    EXPECT_EQ(allocations, 0);
  }
}

TEST(WarmTraining, AllocatesNothing) {
  const train::Batch batches[] = {testing::small_batch(16, 24), testing::small_batch(3, 8)};
  for (const int threads : {1, 2}) {
    train::Trainer trainer = testing::small_trainer(threads, 48);
    for (int round = 0; round < 3; ++round) {
      allocations = 0;
      for (const train::Batch& batch : batches) trainer.step(batch);
    }
    EXPECT_EQ(allocations, 0);
  }
}

TEST_F(RealTime, AStepMakesNoSystemCall) {
  constexpr int unsupported = 77;
  const pid_t child = fork();
  if (child == 0) {
    // From here the kernel kills the process at any call but read, write and exit.
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) _exit(unsupported);
    step_once_then_many();
    syscall(SYS_exit, 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == unsupported)
    GTEST_SKIP() << "strict seccomp is not available";
  EXPECT_EQ(status, 0);
}

TEST(NoExecutableMemory, GivesTheSameBits) {
  constexpr int unsupported = 77;
  const Tensor x = Generator(1).draw(Normal{}, {2, 3, 20});
  const auto result = [&] {
    return layers::layer_norm().initialize(x).to_model().run({{"x", x}}).begin()->second;
  };
  const Tensor expected = result();
  const pid_t child = fork();
  if (child == 0) {
    // Refuses mprotect with PROT_EXEC, as SELinux or systemd's MemoryDenyWriteExecute may.
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
                           BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                           BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter{std::size(rules), rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
      _exit(unsupported);
    const bool is_refused = system::map_executable("\xC3") == nullptr;
    _exit(is_refused && std::ranges::equal(result().values(), expected.values()) ? 0 : 1);
  }
  const int status = testing::wait_for(child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == unsupported)
    GTEST_SKIP() << "seccomp filters are not available";
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace rondel
