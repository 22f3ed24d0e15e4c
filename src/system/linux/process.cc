#include "system/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "base/interval.h"
#include "system/cpu.h"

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

std::byte* map_executable(std::string_view code) {
  void* const mapped = mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  std::ranges::copy(code, static_cast<char*>(mapped));
  if (mprotect(mapped, code.size(), PROT_READ | PROT_EXEC) == 0) return static_cast<std::byte*>(mapped);
  munmap(mapped, code.size());
  return nullptr;
}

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

bool has_arm_dot_product() noexcept {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace rondel::system
