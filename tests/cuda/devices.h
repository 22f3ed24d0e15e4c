// Tests of the CUDA back end run twice: as Host/, with its kernels and loops on the host, and as Gpu/, which
// skips without a device.
#pragma once

#include "support/cases.h"
#include "tensor/cuda_module.h"

namespace rondel::testing {

class OnCuda : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override;
  void TearDown() override { use_cuda_module(nullptr); }

  static bool on_gpu() { return GetParam(); }
};

#define RONDEL_CUDA_SUITE(Name)                                   \
  using Name = OnCuda;                                            \
  INSTANTIATE_TEST_SUITE_P(Host, Name, ::testing::Values(false)); \
  INSTANTIATE_TEST_SUITE_P(Gpu, Name, ::testing::Values(true))

// Blocks from the host module's `allocate` that have not been freed.
int64_t live_host_blocks();

}  // namespace rondel::testing
