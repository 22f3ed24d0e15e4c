// The device, the stream and the libraries' handles that this thread's calls go to.
#pragma once

#include "backend/cuda/context.h"
#include "backend/cuda/status.h"
#include "tensor/cuda_module.h"

namespace rondel::cuda {

inline cudaStream_t stream_of(const CudaQueue& queue) { return static_cast<cudaStream_t>(queue.stream); }

// CudaModule::enter. The three functions after it may be called only while its result is alive.
std::shared_ptr<void> enter(const CudaQueue& queue, const char* range);
const CudaQueue& current_queue();
cublasHandle_t cublas();
cudnnHandle_t cudnn();

}  // namespace rondel::cuda
