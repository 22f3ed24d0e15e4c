#include "math/philox.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#ifdef RONDEL_TEST_CURAND
#define QUALIFIERS static inline
#include <curand_kernel.h>
#endif

#include "math/distributions.h"
#include "rondel/random.h"

namespace rondel::math {
namespace {

using Words = std::array<uint32_t, 4>;

Words words(uint64_t key, uint64_t low, uint64_t high) { return std::to_array(philox(key, low, high).word); }

// The known answers that Random123 publishes.
TEST(Philox, GivesThePublishedVectors) {
  EXPECT_EQ(words(0, 0, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words(~0ULL, ~0ULL, ~0ULL), (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(words(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Philox, UniformsSpanTheirIntervals) {
  const uint32_t least[]{0, 0};
  const uint32_t most[]{0x001fffff, 0xffffffff};
  EXPECT_EQ(unit_below_one<float>(least), 0.0F);
  EXPECT_EQ(unit_below_one<float>(most + 1), 1.0F - 0x1p-24F);
  EXPECT_EQ(unit_above_zero<float>(least), 0x1p-33F);
  EXPECT_EQ(unit_above_zero<float>(most + 1), 1.0F);
  EXPECT_EQ(unit_below_one<double>(most), 1.0 - 0x1p-53);
}

TEST(Philox, GivesTheWordsAndUniformsOfCurand) {
#ifdef RONDEL_TEST_CURAND
  std::mt19937_64 random(1);
  for (int i = 0; i < 5000; ++i) {
    const uint64_t seed = random();
    const uint64_t subsequence = i % 2 == 0 ? 0 : random();
    const uint64_t offset = random() >> (1 + i % 63) << 2U;
    curandStatePhilox4_32_10_t state;
    curand_init(seed, subsequence, offset, &state);
    const uint4 theirs = curand4(&state);
    const Words ours = words(seed, offset / 4, subsequence);
    ASSERT_EQ(ours, (Words{theirs.x, theirs.y, theirs.z, theirs.w}));
    ASSERT_EQ(unit_above_zero<float>(ours.data()), _curand_uniform(theirs.x));
    ASSERT_EQ(unit_above_zero<double>(ours.data()), _curand_uniform_double_hq(theirs.x, theirs.y));
    if (subsequence != 0) continue;
    curand_init(seed, 0, offset, &state);
    const Tensor drawn = Generator(seed, offset).draw(RandomBits{}, {41});
    for (const uint32_t word : drawn.values<uint32_t>()) ASSERT_EQ(word, curand(&state));
  }
#else
  GTEST_SKIP() << "built without curand_kernel.h";
#endif
}

}  // namespace
}  // namespace rondel::math
