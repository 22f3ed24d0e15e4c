#include "graph/dim.h"

#include <gtest/gtest.h>

#include "rondel/error.h"

namespace rondel::graph {
namespace {

const Dim n = Dim::named("n");
const Dim t = Dim::named("t");

TEST(Dim, PolynomialsAreEqualHoweverTheyAreMade) {
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(n * t * 6 / (t * 2), n * 3);
  EXPECT_EQ((n * 4 - 3) / 2, n * 2 - 2);
  EXPECT_EQ(n + t - n - t, 0);
  EXPECT_NE(n / 2 * 2, n);
  EXPECT_NE(Dim::unknown(), Dim::unknown());
}

TEST(Dim, NamesAreNeverNegative) {
  EXPECT_EQ(max(n, 0), n);
  EXPECT_EQ(min(n + t, n), n);
  EXPECT_EQ(max(n - 1, 0).text(), "max(n - 1, 0)");
  EXPECT_EQ(((n + 1) / 2).text(), "floor((n + 1) / 2)");
}

TEST(Dim, GrowthEndsInUnknownAndOverflowInAnError) {
  Dim size = n + t;
  for (int i = 0; i < 100; ++i) size = size * (size / 3 + 1);
  EXPECT_TRUE(size.is_unknown());
  EXPECT_THROW(Dim(int64_t{1} << 62) * 4, Error);
  EXPECT_THROW(n / 0, Error);
}

}  // namespace
}  // namespace rondel::graph
