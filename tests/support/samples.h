// Every kind of draw, for tests that compare two ways of making them.
#pragma once

#include "rondel/random.h"
#include "support/cases.h"

namespace rondel::testing {

// Each in each dtype that it has, on the CPU. The last tensor holds the offset that they end at.
inline Results draw_everything(int64_t count, const DrawOptions& options, Device device = kCpu) {
  // The block counter carries into its high word on the way.
  Generator generator(0xfedcba9876543210, (uint64_t{1} << 34U) - 40, options);
  Results results;
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const Distribution& distribution :
         std::initializer_list<Distribution>{Uniform{}, Normal{-1, 3}, Uniform{-2, 5}, LogNormal{},
                                             Cauchy{1, 2}, Exponential{3}, Geometric{0.1}, Bernoulli{0.3}}) {
      results.push_back(generator.draw(distribution, {count}, dtype, device));
    }
    const Tensor p = results[results.size() - 8];
    const Tensor x = results[results.size() - 7];
    results.push_back(generator.draw_like(BernoulliEach{p}, p));
    const auto [dropped, keep] = generator.dropout(x, 0.4);
    const auto [rectified, noise] = generator.rrelu(x);
    results.insert(results.end(), {dropped, keep, rectified, noise, rrelu_gradient(p, noise)});
  }
  results.push_back(generator.draw(Bernoulli{0.7}, {count}, DType::bool_, device));
  for (const Distribution& distribution : std::initializer_list<Distribution>{
           Integers{-3, 10}, Integers{-(1LL << 62), 1LL << 62}, Permutation{}, RandomBits{}}) {
    results.push_back(generator.draw(distribution, {count}, {}, device));
  }
  for (Tensor& result : results) result = result.to(kCpu);
  *results.emplace_back(Tensor::empty({}, DType::uint64)).data<uint64_t>() = generator.state().offset;
  return results;
}

}  // namespace rondel::testing
