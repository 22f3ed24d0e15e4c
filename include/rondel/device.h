// The devices that memory can be on. CUDA needs the optional module librondel_cuda.so, which is loaded on
// first use.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "rondel/export.h"

namespace rondel {

// The kinds of device. A tensor or storage on `meta` has sizes and no data.
enum class DeviceType : uint8_t { cpu, cuda, meta };

// Where a storage's bytes are.
struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;  // which GPU

  friend bool operator==(const Device&, const Device&) = default;
};

inline constexpr Device kCpu{DeviceType::cpu};
inline constexpr Device kCuda{DeviceType::cuda};  // the first GPU
inline constexpr Device kMeta{DeviceType::meta};

// The device with this name: "cpu", "meta", "cuda" (the first GPU), or one with an index such as "cuda:1".
RONDEL_API Device parse_device(std::string_view name);
RONDEL_API std::string to_string(Device device);

// A cudaStream_t. Null is the default stream.
using CudaStream = void*;

// Why `cuda` cannot be used (no module, no driver or no GPU); empty if it can.
RONDEL_API std::string cuda_unavailable_reason();

// What cuda_device_info reports about a GPU.
struct CudaDeviceInfo {
  std::string name;
  int cuda_blocks;  // the DrawOptions::cuda_blocks that matches PyTorch's random numbers on this GPU
};

// The number of GPUs. Throws if `cuda` cannot be used.
RONDEL_API int cuda_device_count();
// Describes one GPU. Throws if `cuda` cannot be used.
RONDEL_API CudaDeviceInfo cuda_device_info(Device device = kCuda);

// Returns once the work that is queued on `stream` is done.
RONDEL_API void cuda_synchronize(Device device = kCuda, CudaStream stream = nullptr);

}  // namespace rondel
