// Spool, bytes that lie in a file and not in memory: an input, or a temporary file. Copies share the file.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

namespace rondel::cli {

class Spool {
 public:
  // No bytes yet. Writing makes a temporary file, which is gone when the command ends.
  Spool() = default;
  // All of a regular file that is open for reading.
  explicit Spool(std::shared_ptr<FILE> file);

  int64_t size() const { return size_; }
  // At most `count` bytes from `offset` on.
  Spool part(int64_t offset, int64_t count = INT64_MAX) const;
  std::string text() const;

  // Returns how many bytes there were to read.
  int64_t read(int64_t offset, void* to, int64_t count) const;
  void write(int64_t offset, const void* from, int64_t count);
  void append(const void* from, int64_t count) { write(size_, from, count); }

 private:
  void seek(int64_t offset) const;

  std::shared_ptr<FILE> file_;
  int64_t begin_ = 0;
  int64_t size_ = 0;
};

}  // namespace rondel::cli
