#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "system/posix/posix.h"

namespace rondel::system {

const char* const kDescriptorFolder = "/proc/self/fd";
const int kNamelessFile = O_TMPFILE;

bool allocate_space(int descriptor, int64_t nbytes) {
  do {
    errno = posix_fallocate(descriptor, 0, nbytes);
  } while (errno == EINTR);
  return errno == 0;
}

bool flush_to_disk(int descriptor) { return fsync(descriptor) == 0; }

bool copy_attributes(const std::filesystem::path& path, int descriptor) {
  constexpr const char* access_list = "system.posix_acl_access";
  fremovexattr(descriptor, access_list);  // drops any list inherited from the folder's default
  std::vector<char> names(XATTR_LIST_MAX);
  std::vector<char> value(XATTR_SIZE_MAX);
  const ssize_t end = listxattr(path.c_str(), names.data(), names.size());
  for (const char* name = names.data(); name - names.data() < end; name += std::strlen(name) + 1) {
    const ssize_t size = getxattr(path.c_str(), name, value.data(), value.size());
    const bool is_copied = size >= 0 && fsetxattr(descriptor, name, value.data(), size, 0) == 0;
    // Some other attributes, such as security labels, are only for the system to set.
    if (!is_copied && std::strcmp(name, access_list) == 0) return false;
  }
  return true;
}

}  // namespace rondel::system
