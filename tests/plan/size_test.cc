#include <gtest/gtest.h>

#include <random>

#include "ops/table.h"
#include "plan/size_trace.h"

namespace rondel::plan {
namespace {

// Random arithmetic and comparisons, which branch on what they find. Returns every result.
Sizes calculate(Sizes sizes, uint32_t seed) {
  std::mt19937 random(seed);
  for (int i = 0; i < 12; ++i) {
    const Size a = sizes[random() % sizes.size()];
    const Size b =
        random() % 3 == 0 ? Size(static_cast<int64_t>(random() % 9) - 3) : sizes[random() % sizes.size()];
    const std::function<Size()> choices[] = {
        [&] { return a + b; },
        [&] { return a - b; },
        [&] { return abs(a) < 1000 && abs(b) < 1000 ? a * b : a; },
        [&] { return b == 0 ? a : a / b; },
        [&] { return b > 0 ? a % b : b; },
        [&] { return min(a, b); },
        [&] { return max(a, b); },
        [&] { return a < b ? a * -3 : b + 1; },
        [&] { return a == b ? Size(7) : settled(a); },
        [&] {
          return computed({a, b}, [](Numbers x) { return x[0] ^ x[1]; });
        },
    };
    sizes.push_back(choices[random() % std::size(choices)]());
  }
  return sizes;
}

TEST(Size, AProgramGivesThePlainResultsWheneverItsGuardsHold) {
  int accepted = 0;
  for (uint32_t seed = 0; seed < 400; ++seed) {
    const Shape example{seed % 7, 2 + seed % 11};
    SizeTrace trace;
    const Sizes traced = calculate(trace.add_input({nullptr, DType::float32, example}), seed);
    const std::vector<BoundSize> bound(traced.begin(), traced.end());
    const SizeProgram program = trace.program();
    std::vector<int64_t> table(program.table_size());
    for (int64_t i = 0; i < 169; ++i) {
      const Shape shape{i / 13, i % 13};
      const TensorView input{nullptr, DType::float32, shape};
      if (!program.bind({&input, 1}, table.data())) {
        ASSERT_NE(shape, example);
        continue;
      }
      ++accepted;
      const Shape expected = fixed(calculate(sizes_of(shape), seed));
      for (size_t k = 0; k < bound.size(); ++k) ASSERT_EQ(bound[k].in(table.data()), expected[k]) << seed;
    }
  }
  EXPECT_GT(accepted, 400 * 20);
}

TEST(Size, ProductsCancelWithoutAGuard) {
  const Shape example{3, 5};
  SizeTrace trace;
  const Sizes shape = trace.add_input({nullptr, DType::float32, example});
  EXPECT_TRUE((shape[0] * 64 * shape[1] / (shape[1] * shape[0] * 2)).is_number());
  EXPECT_TRUE((shape[0] + 2 + 3 - 5 - shape[0]).is_number());
  EXPECT_FALSE(shape[0].is_number());
}

TEST(Ops, EachHasAnAxisRule) {
  for (const std::string_view name : model_ops()) EXPECT_NE(ops::find_op(name)->along, nullptr) << name;
}

}  // namespace
}  // namespace rondel::plan
