// Bytes on a device. A Storage is a handle: copies and slices share one block, and the last of them frees it.
//
// `resize`, `share_memory` and `seal` move the block in place, and every handle follows. They are safe
// beside each other and beside the members that read; beside one that writes they may throw. A pointer from
// `data` does not follow: take `hold`.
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

struct CopyOptions {
  CudaStream stream = nullptr;
  // Returns once a copy to or from a GPU is queued. It overlaps with the host only from pinned memory.
  bool non_blocking = false;
};

enum class ShareBy : uint8_t {
  descriptor,  // nameless, so nothing is left behind however its users end
  name,        // in /dev/shm, where any process of the same user can open it
};

class Storage {
 public:
  // No bytes, and not resizable.
  Storage() = default;

  // Uninitialised memory, aligned to 64 bytes.
  explicit Storage(int64_t nbytes, Device device = kCpu);

  // The same, for memory that is needed again and again: a large block may be kept for reuse when it is
  // freed.
  static Storage recycled(int64_t nbytes);

  // Memory that the caller keeps alive for as long as the storage is in use.
  static Storage borrow(void* data, int64_t nbytes, Device device = kCpu);

  // Memory that `bytes` keeps alive.
  static Storage adopt(std::shared_ptr<std::byte> bytes, int64_t nbytes, Device device = kCpu,
                       bool read_only = false);

  // A copy of elements of `dtype`, which it turns from `order` to this machine's.
  static Storage from_buffer(std::span<const std::byte> bytes, DType dtype = DType::uint8,
                             std::endian order = std::endian::native);

  // Maps the first `nbytes` of a file, or all of it. Writes stay in this process unless `shared`, which
  // also creates or grows the file. If another program cuts the file short, reading past the cut is SIGBUS.
  static Storage from_file(const std::filesystem::path& path, bool shared = false, int64_t nbytes = -1);

  // Null on `meta`, and an address on the GPU on `cuda`.
  std::byte* data() const;
  int64_t nbytes() const;
  Device device() const;

  // `data`, kept alive and in place: until the result is dropped, what would move the block throws.
  std::shared_ptr<std::byte> hold() const;

  bool is_shared() const;  // other processes can see its writes
  bool is_pinned() const;
  bool is_read_only() const;
  bool is_resizable() const;
  // The file that writes go to, if there is one.
  std::filesystem::path filename() const;

  // A negative index counts from the end.
  std::byte get(int64_t index) const;
  void set(int64_t index, std::byte value) const;

  // A view of bytes [begin, end).
  Storage slice(int64_t begin, int64_t end) const;
  // The whole block that this is a view of, and where the view begins in it.
  Storage base() const;
  int64_t offset() const { return offset_; }
  // Equal for all handles of one block.
  const void* identity() const { return block_.get(); }

  void fill(std::byte value) const;
  // The sizes must be equal; the devices need not be.
  void copy_from(const Storage& source, const CopyOptions& options = {}) const;
  // Reverses the bytes of each number. The two halves of a complex element swap apart.
  void byteswap(DType dtype) const;

  // The same bytes in private memory of their own.
  Storage clone() const;
  // These return the storage itself if it is already so, and else a copy.
  Storage to(Device device, const CopyOptions& options = {}) const;
  Storage pin_memory() const;

  // Keeps the bytes that both sizes have.
  void resize(int64_t nbytes) const;

  // Moves the block to memory that other processes can map; see sharing.h. Does nothing if it is there
  // already, or on a GPU.
  void share_memory(ShareBy strategy = ShareBy::descriptor) const;
  // The same, but no process can ever change the shared bytes.
  void seal() const;

 private:
  friend struct Block;

  std::shared_ptr<struct Block> block_;
  int64_t offset_ = 0;
  int64_t length_ = -1;  // of a slice
};

// One line: the size, the place and the first bytes.
std::string to_string(const Storage& storage);

// Frees what is kept for reuse, and returns how many bytes that was.
int64_t release_memory();

}  // namespace rondel
