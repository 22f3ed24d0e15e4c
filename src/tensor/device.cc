#include "rondel/device.h"

#include <atomic>
#include <charconv>

#include "base/fail.h"
#include "system/process.h"
#include "tensor/cuda_module.h"

namespace rondel {
namespace {

std::atomic<const CudaModule*> module_in_use{nullptr};

const CudaModule* load_module() {
  try {
    const auto* const module =
        static_cast<const CudaModule*>(system::load_symbol("librondel_cuda.so", "rondel_cuda_module"));
    if (module->version != version()) fail("it is from release ", module->version, ", expected ", version());
    return module;
  } catch (const Error& error) {
    fail("cuda: the module that RONDEL_BUILD_CUDA builds cannot be loaded: ", error.what());
  }
}

}  // namespace

Device parse_device(std::string_view name) {
  if (name == "cpu") return kCpu;
  if (name == "meta") return kMeta;
  if (name == "cuda") return kCuda;
  constexpr std::string_view prefix = "cuda:";
  if (name.starts_with(prefix)) {
    int index = -1;
    const char* const end = name.data() + name.size();
    if (std::from_chars(name.data() + prefix.size(), end, index).ptr == end && index >= 0) {
      return {DeviceType::cuda, index};
    }
  }
  fail("device is \"", name, "\", expected cpu, meta, cuda or cuda:N");
}

std::string to_string(Device device) {
  if (device.type == DeviceType::cuda) return "cuda:" + std::to_string(device.index);
  return device.type == DeviceType::meta ? "meta" : "cpu";
}

const CudaModule& cuda_module(Device device) {
  if (module_in_use.load() == nullptr) module_in_use.store(load_module());
  const CudaModule& module = *module_in_use.load();
  const int count = module.device_count();
  if (device.type != DeviceType::cuda || device.index < 0 || device.index >= count) {
    fail("device is ", to_string(device), ", expected cuda:0 to cuda:", count - 1);
  }
  return module;
}

const CudaModule* loaded_cuda_module() { return module_in_use.load(); }
void use_cuda_module(const CudaModule* module) { module_in_use.store(module); }

std::string cuda_unavailable_reason() {
  try {
    cuda_module();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

int cuda_device_count() { return cuda_module().device_count(); }
CudaDeviceInfo cuda_device_info(Device device) { return cuda_module(device).describe(device.index); }

void cuda_synchronize(Device device, CudaStream stream) {
  cuda_module(device).synchronize({device.index, stream});
}

}  // namespace rondel
