#include "support/allocations.h"

#include <cstdlib>
#include <new>

// Not inlined, or g++ sees malloc paired with delete.
[[gnu::noinline]] void* operator new(size_t size, std::align_val_t alignment) {
  if (rondel::testing::allocations++ == rondel::testing::failing_allocation) throw std::bad_alloc();
  const auto align = static_cast<size_t>(alignment);
  return std::aligned_alloc(align, (size / align + 1) * align);
}
[[gnu::noinline]] void* operator new(size_t size) { return operator new (size, std::align_val_t{16}); }
[[gnu::noinline]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, size_t /*size*/) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, std::align_val_t /*alignment*/) noexcept {
  std::free(data);
}
