// What Rondel asks of the operating system about CPUs, pages and libraries. Each system has a folder
// here, and src/CMakeLists.txt says which folders it is built from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <thread>

namespace rondel::system {

// The CPUs in this process's affinity mask.
int allowed_cpus();

// Adds the CPUs in the calling thread's affinity mask to the masks of these threads.
void add_own_cpus(std::span<std::thread> threads);

// The CPUs' worth of time that the cgroups above this process allow it, rounded up, if they set a limit.
// `root` is the root of the file system.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

inline constexpr int64_t kHugePage = int64_t{2} << 20;

inline int64_t bytes_to_huge_page(const void* data) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % kHugePage);
}

// Fresh memory that starts on a huge page, where the system has those. Throws std::bad_alloc if there is
// none.
std::byte* map_huge_pages(int64_t nbytes);
void unmap(std::byte* data, int64_t nbytes);

// A copy of `code` that can be run and not written, or null if the system forbids that. Free it with `unmap`.
std::byte* map_executable(std::string_view code);

// Asks for huge pages under a large block that is about to be filled. Faulting it in 4 KiB at a time
// can cost as much as the arithmetic that fills it.
void prefer_huge_pages(void* data, int64_t nbytes);

// Faults in, all at once, the pages of a block that is about to be filled. Only a hint.
void populate(std::byte* data, int64_t nbytes);

// Reads from each page of a block, so that those of a mapped file are in memory.
void touch(const std::byte* data, int64_t nbytes);

// A function that some library of this process exports, or null.
void* find_loaded_function(const char* name);

// Loads a library by the loader's usual rules, for good, and returns one of its symbols. Throws if
// either is missing.
const void* load_symbol(const char* library, const char* name);

// Registers `before` to run before every fork, and `after` to run after it in both processes. Returns
// whether that succeeded.
bool around_fork(void (*before)(), void (*after)());

// Registers `handler` to run in the child after every fork.
void after_fork_in_child(void (*handler)());

}  // namespace rondel::system
