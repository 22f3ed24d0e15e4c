#include "support/samples.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/backend.h"

namespace rondel::testing {
namespace {

uint64_t digest(const Results& results) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const Tensor& tensor : results) {
    for (const std::byte byte : std::span(tensor.raw_data(), tensor.nbytes())) {
      hash = (hash ^ std::to_integer<uint64_t>(byte)) * 0x100000001b3;
    }
  }
  return hash;
}

// Users store seeds and offsets. These values must never change.
TEST(Draws, StreamsAreAsReleasedOnEveryInstructionSet) {
  for_each_isa([] {
    EXPECT_EQ(digest(draw_everything(1001, {})), 0xa73c35fe0a89250bU);
    EXPECT_EQ(digest(draw_everything(2500, {.cuda_blocks = 2})), 0xab667abc3a7e58d9U);
  });
  EXPECT_EQ(fold_in({1, 8}, 3), (RandomState{0x336d0b95b6a244bbU, 0x28acb2cd45518804U}));
}

TEST(Draws, AreTheSameOnAnyNumberOfThreads) {
  const Results expected = draw_everything(100003, {.run = {1}});
  EXPECT_TRUE(same_bits(draw_everything(100003, {.run = {3}}), expected));
}

TEST(Draws, AreTheSameElementByElement) {
  const Backend<float>& original = cpu_backend();
  Backend<float> plain = original;
  plain.sample = reference_backend().sample;
  for (const int64_t count : {0, 1, 2, 7, 255, 256, 257, 700}) {
    const Results expected = draw_everything(count, {});
    use_cpu_backend(plain);
    EXPECT_TRUE(same_bits(draw_everything(count, {}), expected)) << count;
    use_cpu_backend(original);
  }
}

TEST(Draws, InPiecesOfWholeBlocksAreTheWholeDraw) {
  const Tensor whole = Generator(5).draw(Normal{}, {1, 20, 1});
  Generator generator(5);
  EXPECT_TRUE(same_bits(generator.draw(Normal{}, {1, 8, 1}), slice(whole, 1, 0, 8)));
  generator.skip(4);
  EXPECT_TRUE(same_bits(generator.draw(Normal{}, {1, 5, 1}), slice(whole, 1, 12, 17)));
  EXPECT_EQ(generator.state().offset, 20U);
}

TEST(Draws, FillViewsAndTheirOwnInput) {
  const Tensor expected = Generator(1).draw(Uniform{}, {3, 5});
  const Tensor transposed(Storage(60), {3, 5}, DType::float32, {1, 3});
  Generator(1).fill(Uniform{}, transposed);
  EXPECT_TRUE(same_bits(transposed.contiguous(), expected));

  const Tensor dropped = Generator(2).dropout(expected, 0.5).y;
  dropout({2, 0}, transposed, 0.5, transposed);
  EXPECT_TRUE(same_bits(transposed.contiguous(), dropped));

  const Storage both(64);
  const Tensor x(both, {3, 5}, DType::float32);
  const Tensor shifted(both, {3, 5}, DType::float32, {5, 1}, 1);
  x.copy_from(expected);
  dropout({2, 0}, x, 0.5, shifted);
  EXPECT_TRUE(same_bits(shifted, dropped));
}

TEST(Draws, NeverReachTheTopOfAUniformsRange) {
  const Tensor values = Generator(3).draw(Uniform{1, 1 + 0x1p-22}, {1000});
  EXPECT_EQ(std::ranges::max(values.values()), 1 + 0x1p-23F);
}

TEST(Draws, DropoutAtItsEndsDrawsNothing) {
  Generator generator(0, 8, {.cuda_blocks = 4});
  const Tensor x = Generator(1).draw(Normal{}, {10});
  EXPECT_TRUE(same_bits(generator.dropout(x, 0).y, x));
  EXPECT_EQ(std::ranges::count(generator.dropout(x, 1).y.values(), 0.0F), 10);
  EXPECT_EQ(generator.state().offset, 8U);
}

TEST(Draws, RefuseBadParametersByValue) {
  Generator generator(0, 4);
  const auto error_for = [&](const Distribution& distribution, std::optional<DType> dtype = {}) {
    return error_of([&] { generator.draw(distribution, {2}, dtype); });
  };
  EXPECT_EQ(error_for(Bernoulli{1.5}), "bernoulli: p is 1.5, expected 0 to 1");
  EXPECT_EQ(error_for(Normal{0, -2}), "normal: std is -2, expected 0 or more");
  EXPECT_EQ(error_for(Cauchy{0, 0}), "cauchy: sigma is 0, expected more than 0");
  EXPECT_EQ(error_for(Exponential{NAN}), "exponential: rate is nan, expected more than 0");
  EXPECT_EQ(error_for(Geometric{1}), "geometric: p is 1, expected more than 0 and less than 1");
  EXPECT_EQ(error_for(Uniform{2, 1}), "uniform: high is 1, expected at least low, which is 2");
  EXPECT_EQ(error_for(Uniform{0, 1e60}), "uniform: high is 1e+60, expected a number that the dtype can hold");
  EXPECT_EQ(error_for(Integers{3, 3}), "integers: high is 3, expected more than low, which is 3");
  EXPECT_EQ(error_for(Normal{}, DType::int32), "normal: dtype is int32, expected float32 or float64");
  const float p[]{0.5F, -1};
  EXPECT_EQ(error_for(BernoulliEach{Tensor::borrow(p, {2})}), "bernoulli: p[1] is -1, expected 0 to 1");
  const Tensor x = Tensor::zeros({2});
  EXPECT_EQ(error_of([&] { dropout({}, x, 0.5, x, Tensor::empty({3}, DType::bool_)); }),
            "dropout: keep has shape [3], expected [2]");
  EXPECT_EQ(error_of([&] {
              fill_random({0, 6}, Uniform{}, x);
            }),
            "random: offset is 6, expected a multiple of 4");
  EXPECT_TRUE(error_of([&] {
                fill_random({0, ~uint64_t{3}}, Uniform{}, x);
              }).ends_with("past the end of the stream"));
  EXPECT_EQ(generator.state().offset, 4U);
}

}  // namespace
}  // namespace rondel::testing
