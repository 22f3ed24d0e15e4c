#include "system/process.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "base/fail.h"
#include "base/interval.h"

namespace rondel::system {

std::byte* map_huge_pages(int64_t nbytes) {
  // Maps one extra huge page, and unmaps what lies outside the aligned part.
  const size_t size = static_cast<size_t>(nbytes) + kHugePage;
  void* const mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  const int64_t before = bytes_to_huge_page(mapped);
  std::byte* const data = static_cast<std::byte*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(data + round_up(nbytes, sysconf(_SC_PAGESIZE)), kHugePage - before);
  prefer_huge_pages(data, nbytes);
  return data;
}

void unmap(std::byte* data, int64_t nbytes) { munmap(data, nbytes); }

void* find_loaded_function(const char* name) { return dlsym(RTLD_DEFAULT, name); }

const void* load_symbol(const char* library, const char* name) {
  void* const loaded = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  const void* const symbol = loaded == nullptr ? nullptr : dlsym(loaded, name);
  if (symbol == nullptr) fail(dlerror());
  return symbol;
}

bool around_fork(void (*before)(), void (*after)()) { return pthread_atfork(before, after, after) == 0; }

void after_fork_in_child(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

}  // namespace rondel::system
