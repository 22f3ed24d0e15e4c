// The table that the optional CUDA module exports. The library has no other link to CUDA.
//
// Every entry throws rondel::Error if CUDA reports a failure, and std::bad_alloc if memory runs out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "rondel/device.h"
#include "rondel/execution.h"

namespace rondel {

template <class T>
struct Backend;

// The device and stream that work is queued on, and the precision of its GEMMs.
struct CudaQueue {
  int device = 0;
  CudaStream stream = nullptr;
  Precision precision = Precision::ieee;
};

struct CudaModule {
  // The module's release. The table's layout may change between releases, so this field must stay first.
  const char* version;

  int (*device_count)();
  CudaDeviceInfo (*describe)(int device);

  // Device memory and pinned host memory. Freeing either waits for the work that may use it.
  std::shared_ptr<std::byte> (*allocate)(int device, int64_t nbytes);
  std::shared_ptr<std::byte> (*allocate_pinned)(int64_t nbytes);
  // Memory for work on this queue alone. Freeing it does not wait, and keeps it for reuse until
  // `release_scratch`.
  std::shared_ptr<std::byte> (*allocate_scratch)(const CudaQueue& queue, int64_t nbytes);
  int64_t (*release_scratch)();

  // Either end of a copy may be on the host.
  void (*copy)(const CudaQueue& queue, const std::byte* from, int64_t nbytes, std::byte* to);
  void (*fill)(const CudaQueue& queue, std::byte value, int64_t nbytes, std::byte* to);
  void (*synchronize)(const CudaQueue& queue);

  // What another process needs to open a block from `allocate`. `event` is recorded after the work queued so
  // far, and must live until the ticket has been imported.
  struct Exported {
    std::string ticket;
    std::shared_ptr<void> event;
  };
  Exported (*export_memory)(const CudaQueue& queue, std::byte* block);
  // Waits for the ticket's event, and returns this process's index of its device.
  int (*await_export)(std::string_view ticket);
  std::shared_ptr<std::byte> (*import_memory)(int device, std::string_view ticket);

  // Until the result is dropped, this thread's calls of `backend` go to `queue`, in a profiling range named
  // `range`.
  std::shared_ptr<void> (*enter)(const CudaQueue& queue, const char* range);
  const Backend<float>* backend;
};

// Loads the module on first use. Throws if it cannot be used, or has no such device.
const CudaModule& cuda_module(Device device = kCuda);

// The module if something has loaded it already, and otherwise null.
const CudaModule* loaded_cuda_module();

// Replaces the module, so that tests can run its kernels on the host. Null goes back to the real one.
void use_cuda_module(const CudaModule* module);

}  // namespace rondel
