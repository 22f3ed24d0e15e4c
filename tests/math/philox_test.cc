#include "math/philox.h"

#include <gtest/gtest.h>

#include <array>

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

TEST(Philox, UniformsStayBelowOne) {
  EXPECT_EQ(unit_uniform(0), 0.0F);
  EXPECT_EQ(unit_uniform(0xffffffff), 1.0F - 0x1p-24F);
}

}  // namespace
}  // namespace rondel::math
