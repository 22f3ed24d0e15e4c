// A block of bytes. Copies of a Storage share the block, and the last of them frees it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace rondel {

class Storage {
 public:
  Storage() = default;

  // Uninitialised heap memory, aligned to 64 bytes.
  explicit Storage(int64_t nbytes);

  // The same, for memory that is needed again and again: a large block may be kept for reuse when it is
  // freed.
  static Storage recycled(int64_t nbytes);

  // Memory that the caller keeps alive for as long as the storage is in use.
  static Storage borrow(void* data, int64_t nbytes);

  // Memory that `bytes` keeps alive.
  static Storage adopt(std::shared_ptr<std::byte> bytes, int64_t nbytes);

  std::byte* data() const { return bytes_.get(); }
  int64_t nbytes() const { return nbytes_; }

 private:
  std::shared_ptr<std::byte> bytes_;
  int64_t nbytes_ = 0;
};

// Frees what is kept for reuse, and returns how many bytes that was.
int64_t release_memory();

}  // namespace rondel
