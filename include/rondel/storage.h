// Bytes on a device. A Storage is a handle: copies and slices share one block, and the last of them frees it.
//
// `resize`, `share_memory` and `seal` move the block's bytes to new memory, and every handle follows. They
// may run concurrently with each other and with the members that read; concurrently with a member that
// writes, they may throw. A pointer from `data` does not follow a move, so take `hold` to keep one valid.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "rondel/device.h"
#include "rondel/dtype.h"

namespace rondel {

// How a copy to or from a GPU is queued.
struct CopyOptions {
  CudaStream stream = nullptr;
  // Whether to return as soon as the copy is queued. It overlaps with work on the host only if the host's
  // memory is pinned.
  bool non_blocking = false;
};

// How other processes reach shared memory.
enum class ShareBy : uint8_t {
  descriptor,  // by a file descriptor, with no name, so nothing is left behind however its users end
  name,        // by a name in /dev/shm, where any process of the same user can open it
};

// A handle to a block of bytes on a device, or to a slice of one.
class RONDEL_API Storage {
 public:
  // An empty storage, which cannot be resized.
  Storage() = default;

  // Allocates uninitialised memory, aligned to 64 bytes.
  explicit Storage(int64_t nbytes, Device device = kCpu);

  // Allocates uninitialised memory on the CPU, for a size that is needed again and again. When a large block
  // is freed it may be kept for reuse, until release_memory.
  static Storage recycled(int64_t nbytes);

  // Wraps the caller's memory, which the caller must keep alive for as long as the storage is in use.
  static Storage borrow(void* data, int64_t nbytes, Device device = kCpu);

  // Wraps memory that `bytes` keeps alive, and shares its ownership.
  static Storage adopt(std::shared_ptr<std::byte> bytes, int64_t nbytes, Device device = kCpu,
                       bool read_only = false);

  // Copies elements of `dtype`, and converts their byte order from `order` to this machine's.
  static Storage from_buffer(std::span<const std::byte> bytes, DType dtype = DType::uint8,
                             std::endian order = std::endian::native);

  // Maps the first `nbytes` of a file, or all of it for -1. Writes stay in this process unless `shared`,
  // which also creates or grows the file. If another program truncates the file, reading past its new end
  // raises SIGBUS.
  static Storage from_file(const std::filesystem::path& path, bool shared = false, int64_t nbytes = -1);

  // The address of the first byte: null on `meta`, and an address on the GPU on `cuda`.
  std::byte* data() const;
  int64_t nbytes() const;
  Device device() const;

  // Returns data() as a pointer that keeps the block alive and in place. Until it is dropped, any call that
  // would move the block throws.
  std::shared_ptr<std::byte> hold() const;

  // Whether other processes can see writes to it: true for shared memory, a shared file mapping and GPU
  // memory.
  bool is_shared() const;
  // Whether it is page-locked host memory, as pin_memory makes.
  bool is_pinned() const;
  bool is_read_only() const;
  // Whether `resize` is allowed: only for a whole block that Rondel allocated, and that is not pinned or
  // shared.
  bool is_resizable() const;
  // The file that writes go to; empty if there is none.
  std::filesystem::path filename() const;

  // Reads one byte. A negative index counts from the end.
  std::byte get(int64_t index) const;
  // Writes one byte. A negative index counts from the end.
  void set(int64_t index, std::byte value) const;

  // A view of bytes [begin, end).
  Storage slice(int64_t begin, int64_t end) const;
  // The whole block that this storage is a slice of.
  Storage base() const;
  // The byte at which this storage begins in base().
  int64_t offset() const { return offset_; }
  // An opaque value that is equal for all handles of one block.
  const void* identity() const { return block_.get(); }

  void fill(std::byte value) const;
  // Copies the bytes of `source`, which must have the same size and may be on any device.
  void copy_from(const Storage& source, const CopyOptions& options = {}) const;
  // Reverses the bytes of each number of `dtype`, in place. The two halves of a complex element are reversed
  // separately.
  void byteswap(DType dtype) const;

  // Returns a copy in private memory of its own, on the same device.
  Storage clone() const;
  // Returns the storage itself if it is on `device` already, and otherwise a copy there.
  Storage to(Device device, const CopyOptions& options = {}) const;
  // Returns the storage itself if it is pinned already, and otherwise a copy in page-locked host memory.
  Storage pin_memory() const;

  // Changes the size, and keeps the bytes that both sizes have. Throws unless is_resizable().
  void resize(int64_t nbytes) const;

  // Moves the block to memory that other processes can map; see sharing.h. Does nothing if it is there
  // already, or on a GPU.
  void share_memory(ShareBy strategy = ShareBy::descriptor) const;
  // Moves the block to shared memory that no process can ever change. The storage becomes read-only.
  void seal() const;

 private:
  friend struct Block;

  std::shared_ptr<struct Block> block_;
  int64_t offset_ = 0;
  int64_t length_ = -1;  // of a slice
};

// Describes a storage in one line: its size, its device and its first bytes.
RONDEL_API std::string to_string(const Storage& storage);

// Frees the memory that Rondel keeps for reuse, and returns its size in bytes.
RONDEL_API int64_t release_memory();

}  // namespace rondel
