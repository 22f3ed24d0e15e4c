// A save that fails, or is killed, at each of its system calls in turn. The linker sends those calls here.
#include <gtest/gtest.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "rondel/io.h"
#include "support/children.h"
#include "support/files.h"

namespace {

int calls_left = -1;  // before the fault; negative for none
bool kills = false;
std::string calls;

bool faults(char call) {
  if (!calls.ends_with(call)) calls += call;
  if (calls_left < 0 || calls_left-- > 0) return false;
  if (kills) raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
ssize_t __real_write(int file, const void* data, size_t size);
int __real_fsync(int file);
int __real_renameat(int from_folder, const char* from, int to_folder, const char* to);

// In short writes, so that there are many.
ssize_t __wrap_write(int file, const void* data, size_t size) {
  return faults('w') ? -1 : __real_write(file, data, std::min<size_t>(size, 50));
}
int __wrap_fsync(int file) { return faults('s') ? -1 : __real_fsync(file); }
int __wrap_renameat(int from_folder, const char* from, int to_folder, const char* to) {
  return faults('r') ? -1 : __real_renameat(from_folder, from, to_folder, to);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace rondel::testing {
namespace {

void expect_old_or_new(const std::function<void(const std::filesystem::path&)>& save) {
  const TemporaryFolder first;
  calls.clear();
  save(first.path / "file");
  EXPECT_EQ(calls, "wsrs");
  const std::string whole = read_file(first.path / "file");

  for (const bool kill : {false, true}) {
    int faulted = 0;
    int64_t leftovers = 0;
    for (;; ++faulted) {
      const TemporaryFolder folder;
      const auto path = folder.write("file", "old");
      const int status = wait_for(start_child([&] {
        calls_left = faulted;
        kills = kill;
        save(path);
        return true;
      }));
      const std::string found = read_file(path);
      ASSERT_TRUE(found == whole || (status != 0 && found == "old")) << faulted;
      if (status == 0) break;
      ASSERT_EQ(WIFSIGNALED(status), kill);
      // Only a kill at the rename finds the new file with a name, and the next save removes that.
      const auto files = [&] { return std::distance(std::filesystem::directory_iterator(folder.path), {}); };
      leftovers += files() - 1;
      save(path);
      ASSERT_EQ(files(), 1);
    }
    EXPECT_EQ(leftovers, kill ? 1 : 0);
    EXPECT_GE(faulted, std::ssize(whole) / 50 + 3);
  }
}

TEST(Save, OfNpyLeavesTheOldFileOrTheNewOne) {
  expect_old_or_new([](const auto& path) { save_npy(path, Tensor::zeros({100})); });
}

TEST(Save, OfSafetensorsLeavesTheOldFileOrTheNewOne) {
  expect_old_or_new([](const auto& path) {
    save_safetensors(path, {{{"a", Tensor::zeros({60})}, {"b", Tensor::zeros({9}, DType::int64)}}});
  });
}

}  // namespace
}  // namespace rondel::testing
