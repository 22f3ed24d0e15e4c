// Training in C++, which also runs under the sanitizers and on Arm. Python has the comparisons with PyTorch.
#include "support/training.h"

#include <gtest/gtest.h>

#include <thread>

#include "base/checksum.h"
#include "rondel/internal/file_bytes.h"
#include "rondel/trace.h"
#include "support/files.h"

namespace rondel::testing {
namespace {

std::string digest_of(const train::Trainer& trainer) {
  const Storage bytes = safetensors_bytes({trainer.state()});
  return checksum(bytes.data(), bytes.nbytes());
}

TEST(Training, LearnsWithTheSameBitsOnEveryCpuAndAcrossAResume) {
  const TemporaryFolder folder;
  const train::Dataset data = train::rows_of(small_batch(8));
  train::FitOptions options{
      .epochs = 10, .batch_size = 5, .checkpoint = folder.path / "checkpoint", .resume = true};
  options.on_progress = [](const train::FitProgress& now) { return now.epoch < 4 || now.batch < 1; };
  train::Trainer first = small_trainer(1);
  EXPECT_TRUE(fit(first, data, options).was_stopped);
  options.on_progress = {};
  train::Trainer second = small_trainer(1);
  const train::FitResult result = fit(second, data, options);
  EXPECT_LT(result.history.back().training, 0.6 * result.history.front().training);

  train::Trainer unbroken = small_trainer(1);
  fit(unbroken, data, {.epochs = 10, .batch_size = 5});
  EXPECT_EQ(digest_of(second), digest_of(unbroken));
  EXPECT_EQ(digest_of(second), "78084319f0f1d9d6");
}

TEST(Training, HasTheSameBitsOnAnyThreadsWhileTracesComeAndGo) {
  const TemporaryFolder folder;
  const auto run = [](int threads) {
    train::Trainer trainer = small_trainer(threads, 48);
    for (int step = 0; step < 2; ++step) trainer.step(small_batch(16, 24));
    return digest_of(trainer);
  };
  const std::string expected = run(1);
  const std::jthread tracer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) Trace(folder.path / "trace.json", {1 << 16}).finish();
  });
  EXPECT_EQ(run(3), expected);
}

}  // namespace
}  // namespace rondel::testing
