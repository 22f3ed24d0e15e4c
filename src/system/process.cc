#include "system/process.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <new>
#include <string>
#include <thread>

#include "base/fail.h"
#include "base/interval.h"

namespace rondel::system {
namespace {

// The quota of one cgroup, in CPUs. Version 2 keeps "quota period" in one file, and version 1 has a file for
// each. "max" and -1 mean no limit.
std::optional<int> quota_of(const std::filesystem::path& group, bool version2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

int64_t bytes_to_huge_page(const void* data) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % kHugePage);
}

}  // namespace

int allowed_cpus() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void add_own_cpus(std::span<std::thread> threads) {
  cpu_set_t own;
  if (sched_getaffinity(0, sizeof own, &own) != 0) return;
  for (std::thread& thread : threads) {
    cpu_set_t old;
    cpu_set_t both;
    if (pthread_getaffinity_np(thread.native_handle(), sizeof old, &old) != 0) continue;
    CPU_OR(&both, &old, &own);
    if (!CPU_EQUAL(&both, &old)) pthread_setaffinity_np(thread.native_handle(), sizeof both, &both);
  }
}

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  std::optional<int> least;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string name;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, name)) {
    const bool version2 = controllers.empty();
    if (!version2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::filesystem::path mount = root / (version2 ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
    // Any ancestor may set the limit, and a container sees its own group at the mount point.
    for (auto group = std::filesystem::path(name).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_of(mount / group, version2))
        least = std::min(*quota, least.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return least;
}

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

void prefer_huge_pages(void* data, int64_t nbytes) {
  const int64_t before = bytes_to_huge_page(data);
  const int64_t whole = (nbytes - before) / kHugePage * kHugePage;
  // Only a hint: the memory works the same if it is refused.
  if (whole > 0) madvise(static_cast<char*>(data) + before, whole, MADV_HUGEPAGE);
}

void populate(std::byte* data, int64_t nbytes) {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which kernels before 5.14 refuse
  constexpr int64_t worth_a_call = 32 << 10;
  if (nbytes < worth_a_call) return;
  const auto into_page = static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE));
  madvise(data - into_page, nbytes + into_page, populate_write);
}

void touch(const std::byte* data, int64_t nbytes) {
  constexpr int64_t smallest_page = 4 << 10;
  const volatile std::byte* const bytes = data;
  for (int64_t offset = 0; offset < nbytes; offset += smallest_page)
    [[maybe_unused]] const std::byte read = bytes[offset];
}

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
