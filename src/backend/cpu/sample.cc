// Random sampling. The Philox words for a stretch of elements are generated first, and a loop that the
// compiler vectorises then applies the distribution's rule.
#include "backend/cpu/kernels.h"
#include "backend/cpu/philox_words.h"
#include "base/build_options.h"
#include "math/sample_layout.h"

namespace rondel::cpu::RONDEL_ISA {
namespace {

// Generates the words of `blocks` Philox blocks. That touches little memory, so it also prefetches what the
// rule will need: `block_bytes` of x and of y for each block.
__attribute__((noinline)) void make_words(uint64_t seed, uint64_t first, int64_t blocks, uint32_t* words,
                                          const char* x, const char* y, int64_t block_bytes) {
  for (int64_t block = 0; block < blocks; block += kPhiloxBlocks) {
    for (int64_t byte = block * block_bytes; byte < (block + kPhiloxBlocks) * block_bytes; byte += 64) {
      __builtin_prefetch(x + byte);
      __builtin_prefetch(y + byte, 1);
    }
    store_philox_blocks(seed, first + static_cast<uint64_t>(block), words + 4 * block);
  }
}

template <class Rule>
__attribute__((noinline)) void sample_in_order(const math::SampleArgs& sample, const Rule rule,
                                               Interval elements) {
  constexpr int64_t blocks = 96;
  constexpr int64_t per_block = math::kValuesPerBlock<Rule>;
  constexpr int64_t stretch = blocks * per_block;
  constexpr int64_t size = sizeof(*rule.y);
  for (int64_t start = elements.begin; start < elements.end; start += stretch) {
    const int64_t count = Interval{start, start + stretch}.below(elements.end).size();
    const uint64_t first_block = sample.random.offset / 4 + static_cast<uint64_t>(start / per_block);
    alignas(64) uint32_t words[4 * blocks];
    const auto* const y = static_cast<const char*>(sample.y) + start * size;
    const auto* const x = sample.x == nullptr ? y : static_cast<const char*>(sample.x) + start * size;
    make_words(sample.random.seed, first_block, ceil_div(count, per_block), words, x, y, per_block * size);
    const int64_t groups = count / Rule::kValues;
    RONDEL_INDEPENDENT_ITERATIONS
#pragma GCC unroll 2
    for (int64_t group = 0; group < groups; ++group) {
      rule.store(start + group * Rule::kValues, words + group * Rule::kWords, 0);
      if constexpr (Rule::kValues == 2) rule.store(start + group * 2 + 1, words + group * Rule::kWords, 1);
    }
    if (groups * Rule::kValues < count) rule.store(start + count - 1, words + groups * Rule::kWords, 0);
  }
}

}  // namespace

void sample(const math::SampleArgs& sample, Interval elements) {
  if constexpr (kIsRuntimeOnly) {
    // A graph samples only these, in float32.
    const math::Rule<float, false> rule(sample);
    if (sample.kind == math::SampleKind::uniform)
      return sample_in_order(sample, math::UniformRule<float, false>{rule}, elements);
    if (sample.kind == math::SampleKind::normal)
      return sample_in_order(sample, math::NormalRule<float, false>{rule}, elements);
    return sample_in_order(sample, math::DropoutRule<float, false>(sample), elements);
  }
  if (sample.cuda_threads == 0) {
    return math::visit_rule<false>(
        sample, [&](const auto& rule) RONDEL_LAMBDA { sample_in_order(sample, rule, elements); });
  }
  math::visit_rule<true>(sample, [&](const auto& rule) RONDEL_LAMBDA {
    for (int64_t i = elements.begin; i < elements.end; ++i) math::sample_element(sample, rule, i);
  });
}

}  // namespace rondel::cpu::RONDEL_ISA
