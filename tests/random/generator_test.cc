#include <set>

#include "rondel/random.h"
#include "support/cases.h"

namespace rondel::testing {
namespace {

TEST(Generator, SavesItsStateInSixteenBytes) {
  const auto saved = Generator(0x0102, 0x0c00000000000008).save();
  std::array<std::byte, 16> expected{std::byte{2}, std::byte{1}};
  expected[8] = std::byte{8};
  expected[15] = std::byte{12};
  EXPECT_EQ(saved, expected);
  Generator restored;
  restored.load(saved);
  EXPECT_EQ(restored.state(), (RandomState{0x0102, 0x0c00000000000008}));
  EXPECT_EQ(error_of([&] {
              restored.load({saved.data(), 15});
            }),
            "random: the saved state has 15 bytes, expected 16");
  EXPECT_EQ(error_of([&] { restored.skip(3); }), "random: the words to skip are 3, expected a multiple of 4");
}

TEST(Generator, SplitsIntoStreamsOfTheirOwn) {
  Generator parent(7);
  const RandomState second = parent.fold_in(1).state();
  std::set<uint64_t> seeds{7};
  for (int round = 0; round < 2; ++round) {
    const std::vector<Generator> children = parent.split(100);
    EXPECT_EQ(children[1].state() == second, round == 0);
    for (const Generator& child : children) seeds.insert(child.state().seed);
  }
  EXPECT_EQ(seeds.size(), 201U);
}

TEST(Generator, KnowsCardsByTheNamesThatDriversGive) {
  EXPECT_EQ(cuda_blocks_of("Tesla T4"), 160);
  EXPECT_EQ(cuda_blocks_of("NVIDIA A100-SXM4-80GB"), 864);
  EXPECT_EQ(cuda_blocks_of("nvidia geforce rtx 4080 SUPER"), 480);
  EXPECT_EQ(cuda_blocks_of("NVIDIA H100 80GB HBM3"), 1056);
  for (const char* other : {"RTX 4090 Laptop GPU", "RTX 3090 Ti", "H100", "L40"})
    EXPECT_THROW(cuda_blocks_of(other), Error) << other;
}

TEST(PassTracker, ReplaysAForwardPassDuringTheBackwardOne) {
  Generator live(3, 16);
  PassTracker passes;
  EXPECT_EQ(error_of([&] { passes.replay(); }), "random: the forward pass has not begun");
  const Tensor x = Generator(1).draw(Normal{}, {10});
  const Tensor keep = passes.begin(Pass::forward, live).dropout(x, 0.5).keep;
  passes.end(Pass::forward, live);
  live.skip(100);

  Generator& backward = passes.begin(Pass::backward, live);
  EXPECT_TRUE(same_bits(passes.replay().dropout(x, 0.5).keep, keep));
  backward.draw(Uniform{}, {3});
  passes.end(Pass::backward, live);
  EXPECT_EQ(passes.base_offset(Pass::forward), 16U);
  EXPECT_EQ(passes.relative_offset(Pass::forward), 12U);
  EXPECT_EQ(passes.base_offset(Pass::backward), 128U);
  EXPECT_EQ(live.state().offset, 132U);
}

}  // namespace
}  // namespace rondel::testing
