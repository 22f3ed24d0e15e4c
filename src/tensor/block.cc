#include "tensor/block.h"

#include <new>

#include "base/fail.h"
#include "system/process.h"
#include "system/sharing.h"
#include "tensor/cuda_module.h"
#include "tensor/ipc_references.h"

namespace rondel {

SharedSource::~SharedSource() {
  { const system::File closed = std::move(file); }
  if (!name.empty()) system::remove_named_memory_if_dead(name);
}

Storage Block::wrap(std::shared_ptr<Block> block) {
  Storage storage;
  storage.block_ = std::move(block);
  return storage;
}

Storage Block::wrap(Memory memory, Device device) {
  return wrap(std::make_shared<Block>(std::move(memory), device));
}

std::shared_ptr<Block> Block::of(const Storage& storage) {
  return storage.block_ ? storage.block_ : std::make_shared<Block>(Memory{{}, 0, MemoryKind::borrowed}, kCpu);
}

std::mutex& Block::mutex_for(const Block* block) {
  static constexpr size_t count = 31;
  static std::mutex mutexes[count];
  [[maybe_unused]] static const bool registered = system::around_fork(
      [] {
        for (std::mutex& each : mutexes) each.lock();
      },
      [] {
        for (std::mutex& each : mutexes) each.unlock();
      });
  return mutexes[reinterpret_cast<uintptr_t>(block) % count];
}

void Block::check_can_move(std::string_view action) const {
  if (holds > 0) {
    fail("storage: cannot ", action,
         " it while an export (NumPy, DLPack, a buffer or a hold) is alive, or another thread works on it");
  }
}

void Block::move_to(Memory next) {
  data = next.bytes.get();
  nbytes = next.nbytes;
  read_only = next.read_only;
  std::swap(memory, next);
}

Storage detach(const Storage& slice) {
  const Memory whole = Block::of(slice)->current();
  return Block::wrap({{whole.bytes, slice.data()}, slice.nbytes(), whole.kind});
}

std::shared_ptr<std::byte> allocate(int64_t nbytes, Device device) {
  if (nbytes < 0) fail("storage: nbytes is ", nbytes, ", expected 0 or more");
  if (device.type == DeviceType::cuda) {
    collect_ipc_references();
    return cuda_module(device).allocate(device.index, nbytes);
  }
  if (nbytes == 0 || device == kMeta) return {};
  if (nbytes >= system::kHugePage) {
    return {system::map_huge_pages(nbytes), [nbytes](std::byte* bytes) { system::unmap(bytes, nbytes); }};
  }
  static constexpr std::align_val_t alignment{64};
  return {static_cast<std::byte*>(::operator new(static_cast<size_t>(nbytes), alignment)),
          [](std::byte* bytes) { ::operator delete(bytes, alignment); }};
}

}  // namespace rondel
