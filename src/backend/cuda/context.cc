#include "backend/cuda/context.h"

#include <cudaTypedefs.h>

#include <map>
#include <mutex>

#include "backend/cuda/status.h"

namespace rondel::cuda {
namespace {

void check_driver(CUresult status, const char* call) {
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status != CUDA_SUCCESS) fail("cuda: ", call, " failed with the driver's error ", int{status});
}

// Through the runtime, so that the module loads, and can say so, where there is no driver to link to.
template <class Function>
Function driver_function(const char* name) {
  void* address = nullptr;
  RONDEL_CHECK(cudaGetDriverEntryPointByVersion, name, &address, 12000, cudaEnableDefault, nullptr);
  if (address == nullptr) fail("cuda: the driver has no ", name);
  return reinterpret_cast<Function>(address);
}

struct Driver {
  PFN_cuDeviceGet_v2000 device_get = driver_function<PFN_cuDeviceGet_v2000>("cuDeviceGet");
  PFN_cuDevicePrimaryCtxRetain_v7000 retain =
      driver_function<PFN_cuDevicePrimaryCtxRetain_v7000>("cuDevicePrimaryCtxRetain");
  PFN_cuCtxPushCurrent_v4000 push = driver_function<PFN_cuCtxPushCurrent_v4000>("cuCtxPushCurrent");
  PFN_cuCtxPopCurrent_v4000 pop = driver_function<PFN_cuCtxPopCurrent_v4000>("cuCtxPopCurrent");

  std::mutex mutex;
  std::map<int, CUcontext> contexts;  // kept until the process ends, as the runtime keeps its own

  CUcontext context_of(int device) {
    const std::lock_guard lock(mutex);
    if (const auto found = contexts.find(device); found != contexts.end()) return found->second;
    CUdevice handle = 0;
    CUcontext context = nullptr;
    check_driver(device_get(&handle, device), "cuDeviceGet");
    check_driver(retain(&context, handle), "cuDevicePrimaryCtxRetain");
    return contexts[device] = context;
  }
};

// The library counts the devices before any other call, which initialises the driver.
Driver& driver() {
  static auto* const instance = new Driver;
  return *instance;
}

}  // namespace

OnDevice::OnDevice(int device) {
  check_driver(driver().push(driver().context_of(device)), "cuCtxPushCurrent");
}

OnDevice::~OnDevice() {
  clean_up([] {
    CUcontext popped = nullptr;
    check_driver(driver().pop(&popped), "cuCtxPopCurrent");
  });
}

std::vector<int> devices_in_use() {
  const std::lock_guard lock(driver().mutex);
  std::vector<int> devices;
  devices.reserve(driver().contexts.size());
  for (const auto& [device, context] : driver().contexts) devices.push_back(device);
  return devices;
}

}  // namespace rondel::cuda
