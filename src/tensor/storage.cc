#include "rondel/storage.h"

#include <new>

#include "base/fail.h"
#include "base/system.h"

namespace rondel {
namespace {

constexpr std::align_val_t kAlignment{64};

void check_size(int64_t nbytes) {
  if (nbytes < 0) fail("storage: nbytes is ", nbytes, ", expected 0 or more");
}

}  // namespace

Storage::Storage(int64_t nbytes) : nbytes_(nbytes) {
  check_size(nbytes);
  bytes_.reset(static_cast<std::byte*>(::operator new(static_cast<size_t>(nbytes), kAlignment)),
               [](std::byte* bytes) { ::operator delete(bytes, kAlignment); });
  system::prefer_huge_pages(data(), nbytes);
}

Storage Storage::borrow(void* data, int64_t nbytes) {
  check_size(nbytes);
  if (data == nullptr && nbytes > 0) fail("storage: cannot borrow ", nbytes, " bytes from a null pointer");
  Storage storage;
  storage.bytes_ = std::shared_ptr<std::byte>(std::shared_ptr<void>(), static_cast<std::byte*>(data));
  storage.nbytes_ = nbytes;
  return storage;
}

}  // namespace rondel
