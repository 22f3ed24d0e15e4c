// The low precisions, on every instruction set and with every way of multiplying bytes. Python has their
// formulas.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backend/backend.h"
#include "base/checksum.h"
#include "base/restore.h"
#include "rondel/random.h"
#include "rondel/rnn_stream.h"
#include "support/cases.h"
#include "system/cpu.h"

namespace rondel::testing {
namespace {

const Rnn kRnn(
    {.mode = RnnMode::LSTM, .input_size = 37, .hidden_size = 131, .num_layers = 2, .proj_size = 70});

Tensor input(int64_t steps, int64_t batch) { return Generator(1).draw(Normal{}, {steps, batch, 37}); }

std::string digest(Precision precision, int threads) {
  const FrozenRnn frozen(kRnn, precision);
  std::string all;
  for (const int64_t batch : {1, 2, 5, 13}) {
    const Tensor y = frozen.forward({.x = input(2, batch)}, {threads}).y;
    all += checksum(y.raw_data(), y.nbytes());
  }
  return checksum(all.data(), std::ssize(all));
}

TEST(Precision, EachHasTheSameBitsOnEveryCpuAndAnyThreads) {
  const Restore<system::DotInstructions> offered{system::dot_instructions};
  for (const auto& [precision, expected] : {std::pair(Precision::fp16, "1a77181894942f31"),
                                            {Precision::bf16, "5a18ce7b020c420b"},
                                            {Precision::int8, "61b960fdf148fc5f"}}) {
    for_each_isa([&, &precision = precision, &expected = expected] {
      system::dot_instructions = offered.before;
      EXPECT_EQ(digest(precision, 3), expected) << isa();
      if (precision != Precision::int8) return;
      system::dot_instructions.avx_vnni = false;
      EXPECT_EQ(digest(precision, 1), expected) << isa();
      system::dot_instructions = {};
      EXPECT_EQ(digest(precision, 1), expected) << isa();
    });
  }
}

TEST(Precision, ARowHasTheSameBitsAloneAndStreamedAndKeepsItsNan) {
  const Tensor x = input(3, 9);
  x.data()[37] = NAN;
  for (const Precision precision : {Precision::fp16, Precision::bf16, Precision::int8}) {
    const FrozenRnn frozen(kRnn, precision);
    const Tensor y = frozen.forward({.x = x}).y;
    RnnStream stream(frozen);
    std::vector<float> alone(70);
    for (int64_t step = 0; step < 3; ++step) stream.step(x.values().subspan(step * 9 * 37, 37), alone);
    EXPECT_TRUE(std::ranges::equal(alone, y.values().subspan(size_t{2} * 9 * 70, 70)));
    EXPECT_EQ(std::ranges::count_if(y.values(), [](float value) { return std::isnan(value); }), 3 * 70);
  }
}

TEST(Precision, IsInheritedOnlyByWhatIsFrozen) {
  const Tensor x = input(2, 1);
  const Tensor exact = kRnn.forward({.x = x}).y;
  set_default_precision(Precision::int8);
  const FrozenRnn frozen(kRnn);
  EXPECT_TRUE(std::ranges::equal(kRnn.forward({.x = x}).y.values(), exact.values()));
  set_default_precision(Precision::ieee);
  EXPECT_EQ(frozen.precision(), Precision::int8);
  EXPECT_THROW(frozen.forward({.x = x}, {.precision = Precision::ieee}), Error);
  EXPECT_THROW(kRnn.forward({.x = x}, {.precision = Precision::fp16}), Error);
  EXPECT_THROW(FrozenRnn(kRnn, Precision::tf32), Error);
}

}  // namespace
}  // namespace rondel::testing
