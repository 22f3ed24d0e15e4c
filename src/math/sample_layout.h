// Which Philox words each element of a sample gets, and how far the sample advances the offset.
//
// By default the elements take the words of subsequence 0 in order, from the offset on. With `cuda_threads`
// they take them as PyTorch's CUDA kernels do, where each thread has a subsequence of its own.
#pragma once

#include "base/interval.h"
#include "math/distributions.h"
#include "math/philox.h"

namespace rondel::math {

inline constexpr int64_t kCudaBlockThreads = 256;

// Where an element's words lie in the Philox sequence.
struct WordPlace {
  int64_t block;  // counted from the block at the offset
  int64_t subsequence;
  int64_t value;  // the element's index among the values that the block gives
};

// How many neighbouring elements a thread of PyTorch's dropout takes at once, in an aligned, dense tensor.
RONDEL_INLINE int64_t cuda_dropout_width(const SampleArgs& sample) {
  if (sample.dtype == DType::float32 && sample.count % 4 == 0) return 4;
  return sample.count % 2 == 0 ? 2 : 1;
}

RONDEL_INLINE WordPlace place_of(const SampleArgs& sample, int64_t i, int64_t values_per_block) {
  const int64_t threads = sample.cuda_threads;
  if (threads == 0) return {i / values_per_block, 0, i % values_per_block};
  if (sample.kind == SampleKind::bernoulli_each) return {0, i / 4, i % 4};
  const int64_t width = sample.kind == SampleKind::dropout ? cuda_dropout_width(sample) : 1;
  if (width > 1) return {i / width / threads, i / width % threads, i % width};
  return {i / threads / values_per_block, i % threads, i / threads % values_per_block};
}

template <class AnyRule>
inline constexpr int64_t kValuesPerBlock = 4 * AnyRule::kValues / AnyRule::kWords;

// Samples element i on its own. Faster loops for the default layout must agree with this function.
template <class AnyRule>
RONDEL_INLINE void sample_element(const SampleArgs& sample, const AnyRule& rule, int64_t i) {
  const WordPlace place = place_of(sample, i, kValuesPerBlock<AnyRule>);
  const PhiloxWords words =
      philox(sample.random.seed, sample.random.offset / 4 + place.block, place.subsequence);
  uint32_t group[AnyRule::kWords] = {};
  // Indexes the arrays by constants only, so that a GPU can keep them in registers.
  for (int word = 0; word < 4; ++word) {
    if (word / AnyRule::kWords == place.value / AnyRule::kValues)
      group[word % AnyRule::kWords] = words.word[word];
  }
  rule.store(i, group, static_cast<int>(place.value % AnyRule::kValues));
}

// Returns visitor(rule) in either layout.
template <class Visitor>
RONDEL_INLINE auto visit_any_rule(const SampleArgs& sample, const Visitor& visitor) {
  return sample.cuda_threads > 0 ? visit_rule<true>(sample, visitor) : visit_rule<false>(sample, visitor);
}

// How many words the sample adds to the offset.
RONDEL_INLINE int64_t words_used(const SampleArgs& sample) {
  if (sample.cuda_threads > 0 && sample.kind == SampleKind::bernoulli_each) return 12;
  const int64_t per_block =
      visit_any_rule(sample, []<class AnyRule>(const AnyRule&) { return kValuesPerBlock<AnyRule>; });
  return 4 * ceil_div(sample.count, per_block * (sample.cuda_threads > 0 ? sample.cuda_threads : 1));
}

}  // namespace rondel::math
