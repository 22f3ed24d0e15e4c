// The scalar forms. The vector forms have the same bits, which the SameBits tests hold them to.
#include "math/pointwise.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace rondel::math {
namespace {

constexpr float kEndless = std::numeric_limits<float>::infinity();

// The worst error in units in the last place, over floats of either sign from 2^-100 to `limit`.
// RONDEL_EXHAUSTIVE=1 takes every one of them.
template <class Function>
double worst_error(float limit, const Function& function) {
  const uint32_t stride = std::getenv("RONDEL_EXHAUSTIVE") == nullptr ? 997 : 1;
  double worst = 0;
  for (auto bits = std::bit_cast<uint32_t>(0x1p-100F); bits <= std::bit_cast<uint32_t>(limit);
       bits += stride) {
    for (const float x : {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)}) {
      const double exact = function(double{x});
      worst = std::max(worst, std::abs(function(x) - exact) / std::ldexp(1.0, std::ilogb(exact) - 23));
    }
  }
  return worst;
}

TEST(Pointwise, SigmoidIsWithinFiveUnitsInTheLastPlace) {
  EXPECT_LE(worst_error(40.0F, [](auto x) { return sigmoid(x); }), 5.0);
}

TEST(Pointwise, TanhIsWithinFiveUnitsInTheLastPlace) {
  EXPECT_LE(worst_error(40.0F, [](auto x) { return math::tanh(x); }), 5.0);
}

TEST(Pointwise, SaturatesExactly) {
  for (const float x : {40.5F, 89.0F, 1e30F, kEndless}) {
    EXPECT_EQ(sigmoid(x), 1.0F);
    EXPECT_EQ(sigmoid(-x), 0.0F);
  }
  for (const float x : {9.1F, 9.7F, 10.0F, 1e30F, kEndless}) {
    EXPECT_EQ(math::tanh(x), 1.0F);
    EXPECT_EQ(math::tanh(-x), -1.0F);
  }
  EXPECT_EQ(sigmoid(0.0F), 0.5F);
  EXPECT_EQ(math::tanh(0.0F), 0.0F);
}

TEST(Pointwise, KeepsNan) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  for (const float y : {sigmoid(nan), math::tanh(nan), relu(nan), flush_tiny(nan)})
    EXPECT_TRUE(std::isnan(y));
}

}  // namespace
}  // namespace rondel::math
