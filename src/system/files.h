// Files and their mappings. A failure throws rondel::Error with the system's reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

namespace rondel::system {

// Owns a file descriptor.
class File {
 public:
  File() = default;
  File(int descriptor, std::string label) : descriptor_(descriptor), label_(std::move(label)) {}
  File(File&& other) noexcept { *this = std::move(other); }
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(label_, other.label_);
    return *this;
  }
  ~File();

  // Opens a regular file. If `writable`, a missing file is created, with access for its owner alone.
  static File open(const std::filesystem::path& path, bool writable);
  static File duplicate(int descriptor, std::string label);

  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

  int64_t size() const;
  // Allocates space for the first `nbytes`, so that writing them through a mapping cannot fail.
  void reserve(int64_t nbytes) const;
  void read(std::byte* data, int64_t nbytes, int64_t offset = 0) const;
  void write(const std::byte* data, int64_t nbytes) const;
  // Maps the first `nbytes` into memory. Unless `shared`, writes to them reach no file and no other process.
  std::shared_ptr<std::byte> map(int64_t nbytes, bool shared) const;

  // Throws "cannot <action> <label>", with the reason that errno gives.
  [[noreturn]] void fail_to(std::string_view action) const;

 private:
  int descriptor_ = -1;
  std::string label_;  // for messages
};

// A random number that no other process is likely to generate. Never 0.
uint64_t unique_number();

}  // namespace rondel::system
