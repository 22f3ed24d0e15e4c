#include "system/process.h"

#include <algorithm>
#include <bit>
#include <new>

#include "base/fail.h"
#include "system/cpu.h"
#include "system/windows/win32.h"

namespace rondel::system {

int allowed_cpus() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  // The mask is 0 for a process that has threads in several groups of CPUs.
  if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all) != 0 && own != 0) return std::popcount(own);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

bool has_arm_dot_product() noexcept {
  constexpr DWORD dot_product = 43;  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE, which older headers lack
  return IsProcessorFeaturePresent(dot_product) != 0;
}

std::byte* map_huge_pages(int64_t nbytes) {
  void* const data = VirtualAlloc(nullptr, nbytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (data == nullptr) throw std::bad_alloc();
  return static_cast<std::byte*>(data);
}

void unmap(std::byte* data, int64_t /*nbytes*/) { VirtualFree(data, 0, MEM_RELEASE); }

// A process here has no one table of its libraries' symbols.
void* find_loaded_function(const char* /*name*/) { return nullptr; }

const void* load_symbol(const char* library, const char* /*name*/) {
  fail(library, " is built only for Linux");
}

bool around_fork(void (* /*before*/)(), void (* /*after*/)()) { return true; }
void after_fork_in_child(void (* /*handler*/)()) {}

}  // namespace rondel::system
