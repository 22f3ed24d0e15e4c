#include "system/files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/fail.h"
#include "system/posix/posix.h"

namespace rondel::system {
namespace {

struct stat status_of(const File& file) {
  struct stat status {};
  if (fstat(file.descriptor(), &status) != 0) file.fail_to("inspect");
  return status;
}

}  // namespace

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::open(const std::filesystem::path& path, bool writable) {
  File file(-1, path.string());
  // Without O_NONBLOCK, opening a pipe would wait for its other end.
  const int flags = O_CLOEXEC | O_NONBLOCK | (writable ? O_RDWR | O_CREAT : O_RDONLY);
  file.descriptor_ = ::open(path.c_str(), flags, S_IRUSR | S_IWUSR);
  if (file.descriptor_ < 0) file.fail_to("open");
  if (!S_ISREG(status_of(file).st_mode)) fail("cannot open ", file.label_, ": it is not a regular file");
  return file;
}

File File::duplicate(int descriptor, std::string label) {
  File file(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), std::move(label));
  if (file.descriptor_ < 0) file.fail_to("duplicate the descriptor of");
  return file;
}

int64_t File::size() const { return status_of(*this).st_size; }

void File::reserve(int64_t nbytes) const {
  if (nbytes == 0) return;
  const std::string action = "reserve " + std::to_string(nbytes) + " bytes in";
  if (!allocate_space(descriptor_, nbytes)) fail_to(action);
}

void File::read(std::byte* data, int64_t nbytes, int64_t offset) const {
  for (int64_t done = 0; done < nbytes;) {
    const ssize_t count =
        uninterrupted([&] { return pread(descriptor_, data + done, nbytes - done, offset + done); });
    if (count < 0) fail_to("read");
    if (count == 0) fail("cannot read ", label_, ": it was cut short meanwhile");
    done += count;
  }
}

void File::write(const std::byte* data, int64_t nbytes) const {
  for (int64_t done = 0; done < nbytes;) {
    const ssize_t written = uninterrupted([&] { return ::write(descriptor_, data + done, nbytes - done); });
    if (written >= 0) {
      done += written;
    } else if (errno == EAGAIN) {  // an inherited pipe or socket may be non-blocking
      pollfd room{descriptor_, POLLOUT, 0};
      poll(&room, 1, -1);
    } else {
      fail_to("write to");
    }
  }
}

std::shared_ptr<std::byte> File::map(int64_t nbytes, bool shared) const {
  if (nbytes == 0) return {};
  const int flags = shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
  void* const data = mmap(nullptr, nbytes, PROT_READ | PROT_WRITE, flags, descriptor_, 0);
  if (data == MAP_FAILED) fail_to("map");  // NOLINT(performance-no-int-to-ptr)
  return {static_cast<std::byte*>(data), [nbytes](std::byte* bytes) { munmap(bytes, nbytes); }};
}

}  // namespace rondel::system
