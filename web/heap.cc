// Counts the module's allocations, so that a page can see that its audio thread makes none.
#include <cstdlib>
#include <new>

namespace {

int allocations = 0;

void* counted(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  ++allocations;
  return memory;
}

}  // namespace

void* operator new(size_t size) { return counted(std::malloc(size)); }
void* operator new(size_t size, std::align_val_t alignment) {
  void* memory = nullptr;
  return counted(posix_memalign(&memory, static_cast<size_t>(alignment), size) == 0 ? memory : nullptr);
}

extern "C" int rondel_allocations() { return allocations; }
