// Which Philox words each element of a draw gets, and how far the draw moves the offset.
//
// By default the elements take the words of subsequence 0 in order, from the offset on. With `cuda_threads`
// they take them as PyTorch's CUDA kernels do, where each thread has a subsequence of its own.
#pragma once

#include "base/range.h"
#include "math/distributions.h"
#include "math/philox.h"

namespace rondel::math {

inline constexpr int64_t kCudaBlockThreads = 256;

struct WordPlace {
  int64_t block;  // from the offset's
  int64_t subsequence;
  int64_t value;  // among those that the block gives
};

// How many neighbouring elements a thread of PyTorch's dropout takes at once, in an aligned, dense tensor.
RONDEL_INLINE int64_t cuda_dropout_width(const Draw& draw) {
  if (draw.dtype == DType::float32 && draw.count % 4 == 0) return 4;
  return draw.count % 2 == 0 ? 2 : 1;
}

RONDEL_INLINE WordPlace place_of(const Draw& draw, int64_t i, int64_t values_per_block) {
  const int64_t threads = draw.cuda_threads;
  if (threads == 0) return {i / values_per_block, 0, i % values_per_block};
  if (draw.kind == DrawKind::bernoulli_each) return {0, i / 4, i % 4};
  const int64_t width = draw.kind == DrawKind::dropout ? cuda_dropout_width(draw) : 1;
  if (width > 1) return {i / width / threads, i / width % threads, i % width};
  return {i / threads / values_per_block, i % threads, i / threads % values_per_block};
}

template <class AnyRule>
inline constexpr int64_t kValuesPerBlock = 4 * AnyRule::kValues / AnyRule::kWords;

// One element alone. Faster loops for the default layout must agree with this.
template <class AnyRule>
RONDEL_INLINE void draw_element(const Draw& draw, const AnyRule& rule, int64_t i) {
  const WordPlace place = place_of(draw, i, kValuesPerBlock<AnyRule>);
  const PhiloxWords words = philox(draw.random.seed, draw.random.offset / 4 + place.block, place.subsequence);
  uint32_t group[AnyRule::kWords] = {};
  // By constant indices, which a GPU can keep in registers.
  for (int word = 0; word < 4; ++word) {
    if (word / AnyRule::kWords == place.value / AnyRule::kValues)
      group[word % AnyRule::kWords] = words.word[word];
  }
  rule.store(i, group, static_cast<int>(place.value % AnyRule::kValues));
}

// Returns visitor(rule) in either layout.
template <class Visitor>
RONDEL_INLINE auto visit_any_rule(const Draw& draw, const Visitor& visitor) {
  return draw.cuda_threads > 0 ? visit_rule<true>(draw, visitor) : visit_rule<false>(draw, visitor);
}

// What the draw adds to the offset.
RONDEL_INLINE int64_t words_used(const Draw& draw) {
  if (draw.cuda_threads > 0 && draw.kind == DrawKind::bernoulli_each) return 12;
  const int64_t per_block =
      visit_any_rule(draw, []<class AnyRule>(const AnyRule&) { return kValuesPerBlock<AnyRule>; });
  return 4 * ceil_div(draw.count, per_block * (draw.cuda_threads > 0 ? draw.cuda_threads : 1));
}

}  // namespace rondel::math
