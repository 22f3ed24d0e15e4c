#include "backend/cuda/memory.h"

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

#include "backend/cuda/queue.h"

namespace rondel::cuda {
namespace {

// Every block has an address of its own, even one of no bytes.
size_t at_least_one(int64_t nbytes) { return std::max<size_t>(nbytes, 1); }

// One memory pool for each device. CUDA's default pool will not do: it gives its memory back at every
// synchronisation, and its settings belong to the application.
struct Pools {
  std::mutex mutex;
  std::map<int, cudaMemPool_t> by_device;
};

Pools& pools() {
  static auto* const instance = new Pools;
  return *instance;
}

cudaMemPool_t pool_of(int device) {
  const std::lock_guard lock(pools().mutex);
  if (const auto found = pools().by_device.find(device); found != pools().by_device.end())
    return found->second;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  cudaMemPool_t pool = nullptr;
  RONDEL_CHECK(cudaMemPoolCreate, &pool, &properties);
  uint64_t keep_all = std::numeric_limits<uint64_t>::max();
  RONDEL_CHECK(cudaMemPoolSetAttribute, pool, cudaMemPoolAttrReleaseThreshold, &keep_all);
  return pools().by_device[device] = pool;
}

int64_t reserved_by(cudaMemPool_t pool) {
  uint64_t nbytes = 0;
  RONDEL_CHECK(cudaMemPoolGetAttribute, pool, cudaMemPoolAttrReservedMemCurrent, &nbytes);
  return static_cast<int64_t>(nbytes);
}

}  // namespace

// Not from the pool: only cudaMalloc's memory has an IPC handle.
std::shared_ptr<std::byte> allocate(int device, int64_t nbytes) {
  const OnDevice here(device);
  void* block = nullptr;
  RONDEL_CHECK(cudaMalloc, &block, at_least_one(nbytes));
  return {static_cast<std::byte*>(block), [device](std::byte* bytes) {
            clean_up([&] {
              const OnDevice there(device);
              RONDEL_CHECK(cudaDeviceSynchronize);
              RONDEL_CHECK(cudaFree, bytes);
            });
          }};
}

// Pinned memory serves every GPU, but needs some context. One that Rondel has already costs nothing more.
std::shared_ptr<std::byte> allocate_pinned(int64_t nbytes) {
  int device = 0;
  RONDEL_CHECK(cudaGetDevice, &device);
  if (const std::vector<int> used = devices_in_use(); !used.empty()) device = used.front();
  const OnDevice here(device);
  void* block = nullptr;
  RONDEL_CHECK(cudaHostAlloc, &block, at_least_one(nbytes), cudaHostAllocPortable);
  return {static_cast<std::byte*>(block), [device](std::byte* bytes) {
            clean_up([&] {
              for (const int copier : devices_in_use()) {
                const OnDevice there(copier);
                RONDEL_CHECK(cudaDeviceSynchronize);
              }
              const OnDevice there(device);
              RONDEL_CHECK(cudaFreeHost, bytes);
            });
          }};
}

std::shared_ptr<std::byte> allocate_scratch(const CudaQueue& queue, int64_t nbytes) {
  void* block = nullptr;
  RONDEL_CHECK(cudaMallocFromPoolAsync, &block, at_least_one(nbytes), pool_of(queue.device),
               stream_of(queue));
  return {static_cast<std::byte*>(block), [queue](std::byte* bytes) {
            clean_up([&] {
              const OnDevice there(queue.device);  // the default stream is each device's own
              RONDEL_CHECK(cudaFreeAsync, bytes, stream_of(queue));
            });
          }};
}

int64_t release_scratch() {
  const std::lock_guard lock(pools().mutex);
  int64_t released = 0;
  for (const auto& [device, pool] : pools().by_device) {
    const OnDevice here(device);
    RONDEL_CHECK(cudaDeviceSynchronize);
    released += reserved_by(pool);
    RONDEL_CHECK(cudaMemPoolTrimTo, pool, 0);
    released -= reserved_by(pool);
  }
  return released;
}

void copy_on(const CudaQueue& queue, const std::byte* from, int64_t nbytes, std::byte* to) {
  const OnDevice here(queue.device);
  RONDEL_CHECK(cudaMemcpyAsync, to, from, nbytes, cudaMemcpyDefault, stream_of(queue));
}

void fill_on(const CudaQueue& queue, std::byte value, int64_t nbytes, std::byte* to) {
  const OnDevice here(queue.device);
  RONDEL_CHECK(cudaMemsetAsync, to, static_cast<int>(value), nbytes, stream_of(queue));
}

void synchronize(const CudaQueue& queue) {
  const OnDevice here(queue.device);
  RONDEL_CHECK(cudaStreamSynchronize, stream_of(queue));
}

}  // namespace rondel::cuda
