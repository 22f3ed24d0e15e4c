// Files and their mappings. A failure throws rondel::Error with the system's reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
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

  // A regular file. If `writable`, one that is missing is created, for its owner alone.
  static File open(const std::filesystem::path& path, bool writable);
  static File duplicate(int descriptor, std::string label);

  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

  int64_t size() const;
  // Makes sure of space for the first `nbytes`, so that writing them through a mapping cannot fail.
  void reserve(int64_t nbytes) const;
  void read(std::byte* data, int64_t nbytes) const;
  void write(const std::byte* data, int64_t nbytes) const;
  // The first `nbytes`. Unless `shared`, writes to them reach no file and no other process.
  std::shared_ptr<std::byte> map(int64_t nbytes, bool shared) const;

  // Throws for errno.
  [[noreturn]] void fail_to(std::string_view action) const;

 private:
  int descriptor_ = -1;
  std::string label_;  // for messages
};

// Calls `write` on a new file beside `path`, flushes that to the disk, and renames it over `path`. Whatever
// happens, `path` is the old file or the whole new one. A link is followed, and the old permissions are kept.
void replace_file(const std::filesystem::path& path, const std::function<void(const File&)>& write);

// A number that no other process is likely to come up with. Never 0.
uint64_t unique_number();

}  // namespace rondel::system
