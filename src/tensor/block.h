// What the handles of one Storage share.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>

#include "base/system_files.h"
#include "rondel/storage.h"

namespace rondel {

enum class MemoryKind : uint8_t {
  owned,  // the only kind that can be resized
  borrowed,
  pinned,
  private_file,
  shared_file,
  shared,
  received,  // on a GPU, and owned by another process
};

// What another process needs to reach the memory.
struct SharedSource {
  system::File file;
  std::string name = {};  // if it has one
  std::filesystem::path filename = {};

  ~SharedSource();
};

struct Memory {
  std::shared_ptr<std::byte> bytes;
  int64_t nbytes;
  MemoryKind kind;
  bool read_only = false;
  std::shared_ptr<const SharedSource> source = {};
};

struct Block {
  Block(Memory initial, Device place)
      : device(place),
        data(initial.bytes.get()),
        nbytes(initial.nbytes),
        read_only(initial.read_only),
        memory(std::move(initial)) {}

  static Storage wrap(std::shared_ptr<Block> block);
  static Storage wrap(Memory memory, Device device = kCpu);
  // A storage with no block gives an empty one.
  static std::shared_ptr<Block> of(const Storage& storage);

  Memory current() {
    const std::lock_guard lock(mutex);
    return memory;
  }

  static std::mutex& mutex_for(const Block* block);

  // These need the lock. `action` is for the message.
  void check_can_move(std::string_view action) const;
  void move_to(Memory next);

  const Device device;
  // As in `memory`, to be read without the lock.
  std::atomic<std::byte*> data;
  std::atomic<int64_t> nbytes;
  std::atomic<bool> read_only;
  std::atomic<int64_t> holds = 0;

  // Shared with some other blocks, so hold no other block's at the same time. A fork waits for it.
  std::mutex& mutex = mutex_for(this);
  Memory memory;
  uint64_t share_key = 0;  // the same in every process that has the block; 0 until it is first sent
};

// The bytes of a slice as a block of their own, which moves, pickles and is shared without the rest.
Storage detach(const Storage& slice);

// Uninitialised, and aligned to 64 bytes. Null for no bytes, and on `meta`.
std::shared_ptr<std::byte> allocate(int64_t nbytes, Device device = kCpu);

}  // namespace rondel
