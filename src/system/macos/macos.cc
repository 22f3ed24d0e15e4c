// macOS. This file has been compiled and linked for arm64, and has not run.
#include <copyfile.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>

#include "system/cpu.h"
#include "system/posix/posix.h"
#include "system/process.h"

namespace rondel::system {
namespace {

// 0 if the system has no such setting.
int setting_named(const char* name) noexcept {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

const char* const kDescriptorFolder = "/dev/fd";
const int kNamelessFile = 0;

bool allocate_space(int descriptor, int64_t nbytes) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return false;
  if (status.st_size >= nbytes) return true;
  // This allocates past the file's end, and leaves its size to ftruncate.
  fstore_t request{F_ALLOCATEALL, F_PEOFPOSMODE, 0, nbytes - status.st_size, 0};
  return (fcntl(descriptor, F_PREALLOCATE, &request) == 0 || errno == ENOTSUP) &&
         ftruncate(descriptor, nbytes) == 0;
}

// fsync leaves the data in the drive's cache. Some file systems have nothing stronger.
bool flush_to_disk(int descriptor) { return fcntl(descriptor, F_FULLFSYNC) == 0 || fsync(descriptor) == 0; }

bool copy_attributes(const std::filesystem::path& path, int descriptor) {
  const File old(open(path.c_str(), O_RDONLY | O_CLOEXEC), {});
  if (old.descriptor() < 0) return false;
  fcopyfile(old.descriptor(), descriptor, nullptr, COPYFILE_XATTR);
  return fcopyfile(old.descriptor(), descriptor, nullptr, COPYFILE_ACL) == 0 || errno == ENOTSUP;
}

// Only the fast cores, since the workers wait for the slowest at every step.
int allowed_cpus() {
  const int fast = setting_named("hw.perflevel0.logicalcpu");
  return fast > 0 ? fast : std::max(setting_named("hw.logicalcpu"), 1);
}

bool has_arm_dot_product() noexcept { return setting_named("hw.optional.arm.FEAT_DotProd") != 0; }

}  // namespace rondel::system
