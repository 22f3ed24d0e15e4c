// Keeps large working blocks for the next call. The system hands out fresh pages at only about the speed that
// the kernels fill them, and malloc would give a large block back to the system after every training step.
#include "tensor/recycling.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>
#include <vector>

#include "base/interval.h"
#include "system/process.h"
#include "tensor/block.h"
#include "tensor/ipc_references.h"

namespace rondel {
namespace {

constexpr int64_t kSmallestRecycled = int64_t{128} << 10;  // malloc reuses smaller blocks itself
constexpr int64_t kMaxSpareBytes = int64_t{1} << 30;
constexpr size_t kMostBlocks = 256;

// A cache of freed blocks. No caller waits for the lock, which a thread that did not survive a fork may hold;
// a caller that does not get it simply allocates or frees.
class Spares {
 public:
  // Sizes are rounded up to `grain`. A spare may be up to `slack` times as large as the request that it
  // serves.
  Spares(int64_t grain, int64_t slack) : grain_(grain), slack_(slack) { blocks_.reserve(kMostBlocks); }

  // Returns the smallest spare that serves, or else a new block. In that case the smaller spares are freed,
  // as they have been outgrown.
  Storage take(int64_t wanted) {
    const int64_t nbytes = round_up(wanted, grain_);
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      const auto fit = first_of_at_least(nbytes);
      if (fit != blocks_.end() && fit->nbytes() <= slack_ * nbytes) {
        Storage block = std::move(*fit);
        blocks_.erase(fit);
        total_ -= block.nbytes();
        return block;
      }
      free_before(fit);
    }
    // Up to an eighth more, so that batches of slowly growing length do not each need a new block.
    return Storage(round_up(nbytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(nbytes)) / 8)));
  }

  void keep(Storage block) noexcept {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || blocks_.size() == kMostBlocks || total_ + block.nbytes() > kMaxSpareBytes) return;
    total_ += block.nbytes();
    const auto place = first_of_at_least(block.nbytes());
    blocks_.insert(place, std::move(block));
  }

  int64_t release() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock ? free_before(blocks_.end()) : 0;
  }

 private:
  std::vector<Storage>::iterator first_of_at_least(int64_t nbytes) {
    return std::partition_point(blocks_.begin(), blocks_.end(),
                                [&](const Storage& block) { return block.nbytes() < nbytes; });
  }

  int64_t free_before(std::vector<Storage>::iterator end) {
    int64_t freed = 0;
    for (auto block = blocks_.begin(); block != end; ++block) freed += block->nbytes();
    blocks_.erase(blocks_.begin(), end);
    total_ -= freed;
    return freed;
  }

  int64_t grain_;
  int64_t slack_;
  std::mutex mutex_;
  std::vector<Storage> blocks_;  // by size
  int64_t total_ = 0;
};

enum Use { kLasting, kScratch };

// Never destroyed: a tensor may outlive the static objects.
Spares& spares(Use use) {
  static auto* const instances = new Spares[2]{{1, 4}, {system::kHugePage, kMaxSpareBytes}};
  return instances[use];
}

Storage recycle(Use use, int64_t nbytes) {
  if (nbytes < kSmallestRecycled || nbytes > kMaxSpareBytes) return Storage(nbytes);
  Storage block = spares(use).take(nbytes);
  std::byte* const bytes = block.data();
  const auto give_back = [use, block](std::byte*) mutable { spares(use).keep(std::move(block)); };
  return Block::wrap({{bytes, give_back}, nbytes, MemoryKind::owned});
}

}  // namespace

Storage Storage::recycled(int64_t nbytes) { return recycle(kLasting, nbytes); }
Storage scratch_storage(int64_t nbytes) { return recycle(kScratch, nbytes); }

int64_t release_memory() {
  collect_ipc_references();
  const CudaModule* const cuda = loaded_cuda_module();
  return spares(kLasting).release() + spares(kScratch).release() + (cuda ? cuda->release_scratch() : 0);
}

}  // namespace rondel
