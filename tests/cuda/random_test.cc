#include "cuda/devices.h"
#include "support/samples.h"

namespace rondel::testing {
namespace {

RONDEL_CUDA_SUITE(CudaRandom);

TEST_P(CudaRandom, EveryDrawHasTheBitsOfTheCpu) {
  for (const int cuda_blocks : {0, 3}) {
    for (const int64_t count : {0, 1, 1002, 5000}) {
      EXPECT_TRUE(
          same_bits(draw_everything(count, {cuda_blocks}, kCuda), draw_everything(count, {cuda_blocks})))
          << count << " values, cuda_blocks " << cuda_blocks;
    }
  }
}

TEST_P(CudaRandom, FillsAViewAndNothingAroundIt) {
  const auto filled = [](Device device) {
    const Tensor all = Tensor::zeros({12}, DType::float32, device);
    Generator(4).fill(Normal{}, Tensor(all.storage(), {2, 2}, DType::float32, {1, 5}, 2));
    return all.to(kCpu);
  };
  EXPECT_TRUE(same_bits(filled(kCuda), filled(kCpu)));
}

}  // namespace
}  // namespace rondel::testing
