// Where one call runs: on the thread team, or in a queue of a GPU.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "backend/backend.h"
#include "base/team.h"
#include "tensor/cuda_module.h"

namespace rondel {

class Executor {
 public:
  // `range` names the call's GPU work in a profiler.
  Executor(Device device, const RunOptions& options, const char* range);

  // Only float runs on a GPU.
  template <class T>
  const Backend<T>& backend() const {
    if constexpr (std::is_same_v<T, double>) {
      return reference_backend();
    } else {
      return cuda_ == nullptr ? cpu_backend() : *cuda_->backend;
    }
  }

  // Memory for the length of the call.
  Storage scratch(int64_t nbytes) const;

  // The threads that were asked for, but no more than `useful`.
  int threads_for(int64_t useful) const;

  // Calls body(crew) on each of up to `threads` threads.
  template <class Body>
  void run(int threads, const Body& body) const {
    if (cuda_ != nullptr) return body(Crew{});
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
