// For every system but Linux: no memory passes between processes, and there is nothing to tell about pages or
// CPUs.
#include "base/fail.h"
#include "system/process.h"
#include "system/sharing.h"

namespace rondel::system {
namespace {

[[noreturn]] void refuse_sharing() {
  fail("memory is shared between processes only on Linux; map a file with shared=true instead");
}

}  // namespace

File create_nameless_memory() { refuse_sharing(); }
void seal(const File& /*memory*/, bool /*contents*/) { refuse_sharing(); }
File create_named_memory(const std::string& /*name*/, int64_t /*nbytes*/) { refuse_sharing(); }
File open_named_memory(const std::string& /*name*/) { refuse_sharing(); }
bool remove_named_memory_if_dead(const std::string& /*name*/) noexcept { return false; }
Lifeline create_lifeline() { refuse_sharing(); }
bool has_tokens(const File& /*watcher*/) noexcept { return false; }
void send_with_descriptor(int /*socket*/, std::string_view /*message*/, int /*descriptor*/) {
  refuse_sharing();
}
std::pair<std::string, File> receive_with_descriptor(int /*socket*/) { refuse_sharing(); }

void add_own_cpus(std::span<std::thread> /*threads*/) {}
std::optional<int> cpu_quota(const std::filesystem::path& /*root*/) { return {}; }
std::byte* map_executable(std::string_view /*code*/) { return nullptr; }
void prefer_huge_pages(void* /*data*/, int64_t /*nbytes*/) {}
void populate(std::byte* /*data*/, int64_t /*nbytes*/) {}

}  // namespace rondel::system
