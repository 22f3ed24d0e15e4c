// The device, the stream and the libraries' handles that this thread's calls go to.
#pragma once

#include "backend/cuda/status.h"
#include "tensor/cuda_module.h"

namespace rondel::cuda {

// Makes a device current, and in the end puts the caller's back.
class OnDevice {
 public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  int device_;
  int previous_ = 0;
};

inline cudaStream_t stream_of(const CudaQueue& queue) { return static_cast<cudaStream_t>(queue.stream); }

// As in CudaModule. The other three need it.
std::shared_ptr<void> enter(const CudaQueue& queue, const char* range);
const CudaQueue& current_queue();
cublasHandle_t cublas();
cudnnHandle_t cudnn();

}  // namespace rondel::cuda
