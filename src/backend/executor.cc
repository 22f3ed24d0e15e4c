#include "backend/executor.h"

#include <algorithm>

#include "backend/precision.h"
#include "tensor/recycling.h"

namespace rondel {

Executor::Executor(Device device, const RunOptions& options, const char* range)
    : borrow_openmp_(options.borrow_openmp),
      queue_{device.index, options.stream, checked_on(device, options.precision.value_or(Precision::ieee))} {
  if (device == kCpu) {
    threads_ = requested_threads(options);
  } else {
    cuda_ = &cuda_module(device);
    entered_ = cuda_->enter(queue_, range);
  }
}

Storage Executor::scratch(int64_t nbytes) const {
  if (cuda_ == nullptr) return scratch_storage(nbytes);
  return Storage::adopt(cuda_->allocate_scratch(queue_, nbytes), nbytes, {DeviceType::cuda, queue_.device});
}

int Executor::threads_for(int64_t useful) const {
  return static_cast<int>(std::clamp<int64_t>(useful, 1, threads_));
}

void Executor::wait() const {
  if (cuda_ != nullptr) cuda_->synchronize(queue_);
}

}  // namespace rondel
