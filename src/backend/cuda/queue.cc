#include "backend/cuda/queue.h"

#include <nvtx3/nvToolsExt.h>

#include <map>
#include <mutex>
#include <utility>

namespace rondel::cuda {
namespace {

// Idle cuBLAS or cuDNN handles. A handle is slow to create and serves one thread at a time, so calls borrow
// one from here. Handles are never destroyed: at exit, CUDA may have shut down first.
template <class Handle>
class Spares {
 public:
  static Spares& all() {
    static auto* const instance = new Spares;
    return *instance;
  }

  Handle take(int device) {
    const std::lock_guard lock(mutex_);
    const auto found = handles_.find(device);
    return found == handles_.end() ? nullptr : handles_.extract(found).mapped();
  }

  void give_back(int device, Handle handle) {
    if (handle == nullptr) return;
    const std::lock_guard lock(mutex_);
    handles_.emplace(device, handle);
  }

 private:
  std::mutex mutex_;
  std::multimap<int, Handle> handles_;
};

struct Entry;
thread_local Entry* current = nullptr;

// A queue that this thread has entered, with the handles borrowed for it. Entries nest.
struct Entry {
  Entry(const CudaQueue& entered, const char* range)
      : queue(entered), on_device(queue.device), outer(std::exchange(current, this)) {
    nvtxRangePushA(range);
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;

  ~Entry() {
    nvtxRangePop();
    current = outer;
    clean_up([&] {
      Spares<cublasHandle_t>::all().give_back(queue.device, blas);
      Spares<cudnnHandle_t>::all().give_back(queue.device, dnn);
    });
  }

  CudaQueue queue;
  OnDevice on_device;
  Entry* outer;
  cublasHandle_t blas = nullptr;
  cudnnHandle_t dnn = nullptr;
};

}  // namespace

std::shared_ptr<void> enter(const CudaQueue& queue, const char* range) {
  return std::make_shared<Entry>(queue, range);
}

const CudaQueue& current_queue() { return current->queue; }

cublasHandle_t cublas() {
  cublasHandle_t& handle = current->blas;
  if (handle != nullptr) return handle;
  handle = Spares<cublasHandle_t>::all().take(current->queue.device);
  if (handle == nullptr) RONDEL_CHECK(cublasCreate, &handle);
  RONDEL_CHECK(cublasSetStream, handle, stream_of(current->queue));
  return handle;
}

cudnnHandle_t cudnn() {
  cudnnHandle_t& handle = current->dnn;
  if (handle != nullptr) return handle;
  handle = Spares<cudnnHandle_t>::all().take(current->queue.device);
  if (handle == nullptr) RONDEL_CHECK(cudnnCreate, &handle);
  RONDEL_CHECK(cudnnSetStream, handle, stream_of(current->queue));
  return handle;
}

}  // namespace rondel::cuda
