#include "rondel/storage.h"

#include <new>
#include <utility>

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
  if (nbytes >= system::kHugePage) {
    bytes_.reset(system::map_huge_pages(nbytes),
                 [nbytes](std::byte* bytes) { system::unmap(bytes, nbytes); });
  } else {
    bytes_.reset(static_cast<std::byte*>(::operator new(static_cast<size_t>(nbytes), kAlignment)),
                 [](std::byte* bytes) { ::operator delete(bytes, kAlignment); });
  }
}

Storage Storage::borrow(void* data, int64_t nbytes) {
  return adopt({std::shared_ptr<void>(), static_cast<std::byte*>(data)}, nbytes);
}

Storage Storage::adopt(std::shared_ptr<std::byte> bytes, int64_t nbytes) {
  check_size(nbytes);
  if (bytes == nullptr && nbytes > 0)
    fail("storage: the pointer is null, expected one to ", nbytes, " bytes");
  Storage storage;
  storage.bytes_ = std::move(bytes);
  storage.nbytes_ = nbytes;
  return storage;
}

}  // namespace rondel
