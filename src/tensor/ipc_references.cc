#include "tensor/ipc_references.h"

#include <list>
#include <mutex>

#include "system/sharing.h"

namespace rondel {
namespace {

struct IpcReference {
  std::shared_ptr<std::byte> block;
  std::shared_ptr<void> event;
  system::File watcher;
};

struct IpcReferences {
  std::mutex mutex;
  std::list<IpcReference> open;
};

// Never destroyed: at exit, CUDA may have shut down first.
IpcReferences& ipc_references() {
  static auto* const instance = new IpcReferences;
  return *instance;
}

}  // namespace

std::pair<std::string, system::File> create_ipc_reference(const CudaQueue& queue,
                                                          std::shared_ptr<std::byte> block) {
  collect_ipc_references();
  auto [ticket, event] = cuda_module().export_memory(queue, block.get());
  auto [watcher, token] = system::create_lifeline();
  const std::lock_guard lock(ipc_references().mutex);
  ipc_references().open.push_back({std::move(block), std::move(event), std::move(watcher)});
  return {std::move(ticket), std::move(token)};
}

std::shared_ptr<std::byte> open_ipc_reference(Device device, std::string_view ticket, system::File token) {
  // A pair's members are destroyed in reverse order, so the mapping goes before the token is closed.
  const auto both = std::make_shared<std::pair<system::File, std::shared_ptr<std::byte>>>(
      std::move(token), cuda_module(device).import_memory(device.index, ticket));
  return {both, both->second.get()};
}

void collect_ipc_references() {
  const std::unique_lock lock(ipc_references().mutex, std::try_to_lock);
  if (lock)
    ipc_references().open.remove_if(
        [](const IpcReference& reference) { return !system::has_tokens(reference.watcher); });
}

}  // namespace rondel
