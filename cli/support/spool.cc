#include "support/spool.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "support/text.h"
#include "system/system.h"

namespace rondel::cli {

Spool::Spool(std::shared_ptr<FILE> file) : file_(std::move(file)) {
  size_ = system::seek(file_.get(), 0, SEEK_END);
  if (size_ < 0) fail("cannot read it: ", std::strerror(errno));
}

void Spool::seek(int64_t offset) const {
  if (system::seek(file_.get(), begin_ + offset, SEEK_SET) < 0)
    fail("cannot use a temporary file: ", std::strerror(errno));
}

Spool Spool::part(int64_t offset, int64_t count) const {
  Spool piece = *this;
  offset = std::min(offset, size_);
  piece.begin_ += offset;
  piece.size_ = std::min(count, size_ - offset);
  return piece;
}

std::string Spool::text() const {
  std::string bytes(size_, '\0');
  read(0, bytes.data(), size_);
  return bytes;
}

int64_t Spool::read(int64_t offset, void* to, int64_t count) const {
  count = std::min(count, size_ - offset);
  if (count <= 0) return 0;
  seek(offset);
  if (std::fread(to, count, 1, file_.get()) != 1)
    fail("cannot read it: ", std::ferror(file_.get()) != 0 ? std::strerror(errno) : "it has become shorter");
  return count;
}

void Spool::write(int64_t offset, const void* from, int64_t count) {
  if (count == 0) return;
  if (file_ == nullptr) {
    FILE* const made = system::temporary_file();
    if (made == nullptr) fail("cannot make a temporary file: ", std::strerror(errno));
    file_.reset(made, std::fclose);
  }
  seek(offset);
  if (std::fwrite(from, count, 1, file_.get()) != 1)
    fail("cannot write a temporary file: ", std::strerror(errno));
  size_ = std::max(size_, offset + count);
}

}  // namespace rondel::cli
