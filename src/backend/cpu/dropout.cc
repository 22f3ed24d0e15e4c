#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/philox_words.h"

namespace rondel::cpu::RONDEL_ISA {

void dropout(const DropoutArgs<float>& args) {
  constexpr int64_t blocks = 64;
  const math::DropoutRule<float> rule(args.p);
  const uint64_t seed = args.random.seed;
  for (int64_t start = args.elements.begin; start < args.elements.end; start += 4 * blocks) {
    const uint64_t first_block = args.random.offset / 4 + static_cast<uint64_t>(start / 4);
    uint32_t words[4 * blocks];
    for (int64_t block = 0; block < blocks; block += kPhiloxBlocks) {
      store_philox_blocks(seed, first_block + static_cast<uint64_t>(block), words + 4 * block);
    }
    const int64_t count = std::min(4 * blocks, args.elements.end - start);
    float factors[4 * blocks];
    for (int64_t i = 0; i < 4 * blocks; ++i) factors[i] = rule.factor(words[i]);
    for (int64_t i = 0; i < count; ++i) args.y[start + i] = args.x[start + i] * factors[i];
  }
}

}  // namespace rondel::cpu::RONDEL_ISA
