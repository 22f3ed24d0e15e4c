// Where memory lies. CUDA needs the optional module librondel_cuda.so, which is loaded on first use.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rondel {

// `meta` has sizes and no data.
enum class DeviceType : uint8_t { cpu, cuda, meta };

struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;  // of the GPU

  friend bool operator==(const Device&, const Device&) = default;
};

inline constexpr Device kCpu{DeviceType::cpu};
inline constexpr Device kCuda{DeviceType::cuda};
inline constexpr Device kMeta{DeviceType::meta};

// "cpu", "meta", "cuda" (the first GPU) or "cuda:1".
Device parse_device(std::string_view name);
std::string to_string(Device device);

// A cudaStream_t. Null is the default stream.
using CudaStream = void*;

// Why `cuda` cannot be used (no module, no driver or no GPU); empty if it can.
std::string cuda_unavailable_reason();

struct CudaDeviceInfo {
  std::string name;
  int cuda_blocks;  // for a Generator that is to match PyTorch on this GPU
};

// These throw if `cuda` cannot be used.
int cuda_device_count();
CudaDeviceInfo cuda_device_info(Device device = kCuda);

// Returns once the work that is queued on `stream` is done.
void cuda_synchronize(Device device = kCuda, CudaStream stream = nullptr);

}  // namespace rondel
