// Which GPU this thread's calls of CUDA go to.
//
// cudaSetDevice is never called. Restoring the caller's device with it would create a context there, which
// takes hundreds of megabytes on GPU 0 in a program that uses only another.
#pragma once

#include <vector>

namespace rondel::cuda {

// Makes a device's primary context current for a scope. The thread then has what it had before, which may be
// none.
class OnDevice {
 public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();
};

// The devices that an OnDevice has named so far.
std::vector<int> devices_in_use();

}  // namespace rondel::cuda
