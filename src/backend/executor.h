// Where one call runs: on the thread pool, or in a queue of a GPU.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "backend/backend.h"
#include "tensor/cuda_module.h"
#include "threading/thread_pool.h"

namespace rondel {

class Executor {
 public:
  // `range` names the call's GPU work in a profiler.
  Executor(Device device, const RunOptions& options, const char* range);

  // The back end for T. Only float runs on a GPU; double gets the reference back end.
  template <class T>
  const Backend<T>& backend() const {
    if constexpr (std::is_same_v<T, double>) {
      return reference_backend();
    } else {
      return cuda_ == nullptr ? cpu_backend() : *cuda_->backend;
    }
  }

  // Scratch memory on the call's device, for the duration of the call.
  Storage scratch(int64_t nbytes) const;

  // The threads that were asked for, but no more than `useful`.
  int threads_for(int64_t useful) const;

  // Calls body(workers) on each of up to `threads` threads.
  template <class Body>
  void run(int threads, const Body& body) const {
    if (cuda_ != nullptr) return body(WorkerContext{});
    run_on_threads(threads, borrow_openmp_, body);
  }

  // Returns once the work so far is done.
  void wait() const;

 private:
  int threads_ = 1;
  bool borrow_openmp_;
  CudaQueue queue_;
  const CudaModule* cuda_ = nullptr;
  std::shared_ptr<void> entered_;
};

}  // namespace rondel
