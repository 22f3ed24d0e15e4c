// The one symbol that librondel_cuda.so exports.
#include "backend/cuda/cudnn_plan.h"
#include "backend/cuda/loops.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/queue.h"
#include "base/version.h"

namespace rondel::cuda {
namespace {

int device_count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail("cuda: there is no NVIDIA driver, or none for CUDA ", CUDART_VERSION / 1000);
  }
  if (status == cudaErrorNoDevice) fail("cuda: the driver finds no GPU");
  check(status, "cudaGetDeviceCount");
  return count;
}

CudaDeviceInfo describe(int device) {
  cudaDeviceProp properties{};
  RONDEL_CHECK(cudaGetDeviceProperties, &properties, device);
  return {properties.name, properties.multiProcessorCount * (properties.maxThreadsPerMultiProcessor / 256)};
}

constexpr Backend<float> kBackend = backend_with(&kCudnnLayers);

}  // namespace

extern "C" __attribute__((visibility("default"))) constinit const CudaModule rondel_cuda_module{
    .version = kVersion,
    .device_count = device_count,
    .describe = describe,
    .allocate = allocate,
    .allocate_pinned = allocate_pinned,
    .allocate_scratch = allocate_scratch,
    .release_scratch = release_scratch,
    .copy = copy_on,
    .fill = fill_on,
    .synchronize = synchronize,
    .export_memory = export_memory,
    .await_export = await_export,
    .import_memory = import_memory,
    .enter = enter,
    .backend = &kBackend};

}  // namespace rondel::cuda
