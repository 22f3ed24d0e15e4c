// The block of memory that all the handles of one Storage share.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>

#include "rondel/storage.h"
#include "system/files.h"

namespace rondel {

// Where a block's bytes came from.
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

// One allocation or mapping. A Block swaps it for another when it is resized or shared.
struct Memory {
  std::shared_ptr<std::byte> bytes;
  int64_t nbytes;
  MemoryKind kind;
  bool read_only = false;
  std::shared_ptr<const SharedSource> source = {};
};

// The shared state behind a Storage: its current Memory, and the lock that guards a move.
struct Block {
  Block(Memory initial, Device place)
      : device(place),
        data(initial.bytes.get()),
        nbytes(initial.nbytes),
        read_only(initial.read_only),
        memory(std::move(initial)) {}

  // Makes a Storage that is a handle to the whole of a block.
  static Storage wrap(std::shared_ptr<Block> block);
  static Storage wrap(Memory memory, Device device = kCpu);
  // The block behind a storage. A default-constructed storage has none, and gives a new, empty block.
  static std::shared_ptr<Block> of(const Storage& storage);

  // A copy of `memory`, taken under the lock.
  Memory current() {
    const std::lock_guard lock(mutex);
    return memory;
  }

  // Picks one of a fixed pool of mutexes, all of which are locked around a fork.
  static std::mutex& mutex_for(const Block* block);

  // Throws if a hold keeps the block in place; `action` is for the message. The caller must have the lock.
  void check_can_move(std::string_view action) const;
  // Replaces `memory`. The caller must have the lock.
  void move_to(Memory next);

  const Device device;
  // Copies of the fields of `memory`, which may be read without the lock.
  std::atomic<std::byte*> data;
  std::atomic<int64_t> nbytes;
  std::atomic<bool> read_only;
  std::atomic<int64_t> holds = 0;  // the live results of Storage::hold

  // Other blocks may use the same mutex, so never lock two blocks at once. A fork waits for it.
  std::mutex& mutex = mutex_for(this);
  Memory memory;
  uint64_t share_key = 0;  // the same in every process that has the block; 0 until it is first sent
};

// The bytes of a slice as a block of their own, without a copy. It can then be moved, pickled and shared
// without the rest of its base.
Storage detach(const Storage& slice);

// Allocates uninitialised memory, aligned to 64 bytes. Returns null for no bytes, and on `meta`.
std::shared_ptr<std::byte> allocate(int64_t nbytes, Device device = kCpu);

}  // namespace rondel
