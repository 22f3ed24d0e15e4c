// Runs the kernels of kernels.h on the GPU.
#include <algorithm>

#include "backend/cuda/launcher.h"
#include "backend/cuda/queue.h"

namespace rondel::cuda {
namespace {

constexpr int kWarp = 32;
constexpr int kMostThreads = 512;
constexpr int64_t kMostBlocks = 1 << 20;

// The Row of math/row.h for a GPU, walked by one block of whole warps. The bodies are guarded because nvcc
// also compiles their callers for the host.
struct BlockRow {
  using Value = float;

  template <class Body>
  RONDEL_INLINE static void for_each([[maybe_unused]] int64_t size, [[maybe_unused]] const Body& body) {
#ifdef __CUDA_ARCH__
#pragma unroll 1
    for (int64_t i = threadIdx.x; i < size; i += blockDim.x) body(i, math::OneLane<float>{});
    __syncthreads();
#endif
  }

  template <class Term>
  RONDEL_INLINE static float sum([[maybe_unused]] int64_t size, [[maybe_unused]] const Term& term) {
    float total = 0;
#ifdef __CUDA_ARCH__
    __shared__ float warps[kMostThreads / kWarp];
    float own = 0;
#pragma unroll 1
    for (int64_t i = threadIdx.x; i < size; i += blockDim.x) own += term(i, math::OneLane<float>{});
    for (int distance = kWarp / 2; distance > 0; distance /= 2) own += __shfl_down_sync(~0U, own, distance);
    if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = own;
    __syncthreads();
    for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) total += warps[warp];
    __syncthreads();
#endif
    return total;
  }
};

template <class Kernel>
__global__ void __launch_bounds__(kMostThreads, 1)
    run_rows(const __grid_constant__ Kernel kernel, int64_t first) {
  kernel.template apply<BlockRow>(first + blockIdx.x);
}

template <class Kernel>
__global__ void run_elements(const __grid_constant__ Kernel kernel) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < kernel.count; i += threads)
    kernel.apply(i);
}

}  // namespace

void launch_rows(const RowKernel& any) {
  std::visit(
      [](const auto& kernel) {
        const auto threads =
            static_cast<unsigned>(std::min<int64_t>(round_up(kernel.width, kWarp), kMostThreads));
        for (int64_t first = 0; first < kernel.rows(); first += kMostBlocks) {
          const auto blocks = static_cast<unsigned>(std::min(kernel.rows() - first, kMostBlocks));
          run_rows<<<blocks, threads, 0, stream_of(current_queue())>>>(kernel, first);
          check(cudaGetLastError(), "launching a step");
        }
      },
      any);
}

void launch_elements(const ElementKernel& any) {
  std::visit(
      [](const auto& kernel) {
        constexpr int threads = 256;
        if (kernel.count == 0) return;
        const auto blocks = static_cast<unsigned>(std::min(ceil_div(kernel.count, threads), kMostBlocks));
        run_elements<<<blocks, threads, 0, stream_of(current_queue())>>>(kernel);
        check(cudaGetLastError(), "launching a kernel");
      },
      any);
}

}  // namespace rondel::cuda
