#include "math/elementary.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

namespace rondel::math {
namespace {

template <class T>
double ulps(T ours, long double exact) {
  const T nearest = std::abs(static_cast<T>(exact));
  return static_cast<double>(std::abs(ours - exact) /
                             (std::nextafter(nearest, std::numeric_limits<T>::infinity()) - nearest));
}

template <class T>
void expect_within_three_units() {
  std::mt19937_64 random(1);
  constexpr long double quarter_turn = std::numbers::pi_v<long double> / 2;
  const T widest = std::log(std::numeric_limits<T>::max());
  for (int i = 0; i < 20000; ++i) {
    const T u = std::ldexp(static_cast<T>((random() >> 11U) + 1), i % 3 == 0 ? -53 - i % 50 : -53);
    ASSERT_LT(ulps(log(u), std::log(static_cast<long double>(u))), 3) << u;
    const T x = (2 * u - 1) * (i % 2 == 0 ? widest * T(0.999) : 1);
    ASSERT_LT(ulps(exp(x), std::exp(static_cast<long double>(x))), 3) << x;
    // Reduced exactly, so that the reference is accurate near the zeros too.
    const auto sine = [&](long double quarters) {
      const long double halves = std::round(quarters / 2);
      return std::sin((quarters - 2 * halves) * quarter_turn) * (static_cast<int>(halves) % 2 == 0 ? 1 : -1);
    };
    ASSERT_LT(ulps(sincos_of_turns(u).sin, sine(4.0L * u)), 3) << u;
    ASSERT_LT(ulps(sincos_of_turns(u).cos, sine(4.0L * u + 1)), 3) << u;
  }
  EXPECT_EQ(log(T(1)), 0);
  EXPECT_EQ(exp(T(1e6)), std::numeric_limits<T>::infinity());
  EXPECT_EQ(exp(T(-1e6)), 0);
}

TEST(Elementary, FloatsAreWithinThreeUnitsInTheLastPlace) { expect_within_three_units<float>(); }
TEST(Elementary, DoublesAreWithinThreeUnitsInTheLastPlace) { expect_within_three_units<double>(); }

}  // namespace
}  // namespace rondel::math
