#include "system/sharing.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <limits>

#include "base/fail.h"

namespace rondel::system {
namespace {

using Length = uint16_t;

std::string path_of(const std::string& name) { return std::string(kNamedMemoryFolder) + "/" + name; }

File open_named(const std::string& name) {
  const std::string path = path_of(name);
  return {open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK), path};
}

void lock_as_user(const File& file) {
  if (file.descriptor() < 0) file.fail_to("open");
  if (TEMP_FAILURE_RETRY(flock(file.descriptor(), LOCK_SH)) != 0) file.fail_to("lock");
}

// One piece of a message, with room for one descriptor.
struct Envelope {
  iovec piece;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {};

  Envelope(void* data, size_t size) : piece{data, size} {
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof(control);
  }
};

void check_transfer(ssize_t done, size_t wanted, std::string_view action, int socket) {
  if (done < 0) File(-1, "socket " + std::to_string(socket)).fail_to(action);
  if (static_cast<size_t>(done) < wanted) fail("cannot ", action, " socket ", socket, ": it closed early");
}

}  // namespace

File create_nameless_memory() {
  File memory(memfd_create("rondel", MFD_CLOEXEC | MFD_ALLOW_SEALING), "shared memory");
  if (memory.descriptor() < 0) memory.fail_to("create");
  return memory;
}

void seal(const File& memory, bool contents) {
  const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL | (contents ? F_SEAL_WRITE : 0);
  if (fcntl(memory.descriptor(), F_ADD_SEALS, seals) != 0) memory.fail_to("seal");
}

File create_named_memory(const std::string& name, int64_t nbytes) {
  const std::string folder(kNamedMemoryFolder);
  File memory(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR), folder);
  lock_as_user(memory);
  memory.reserve(nbytes);
  const std::string self = "/proc/self/fd/" + std::to_string(memory.descriptor());
  if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path_of(name).c_str(), AT_SYMLINK_FOLLOW) != 0) {
    memory.fail_to("create a name in");
  }
  return memory;
}

File open_named_memory(const std::string& name) {
  File memory = open_named(name);
  lock_as_user(memory);
  return memory;
}

bool remove_named_memory_if_dead(const std::string& name) noexcept {
  // Opened afresh: a descriptor that came by fork or by socket shares its lock with other users.
  const File memory = open_named(name);
  return flock(memory.descriptor(), LOCK_EX | LOCK_NB) == 0 && unlink(path_of(name).c_str()) == 0;
}

Lifeline create_lifeline() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) File(-1, "a pipe").fail_to("create");
  return {{ends[0], "a pipe"}, {ends[1], "a pipe"}};
}

bool has_tokens(const File& watcher) noexcept {
  pollfd state{watcher.descriptor(), 0, 0};
  return poll(&state, 1, 0) <= 0 || (state.revents & POLLHUP) == 0;
}

void send_with_descriptor(int socket, std::string_view message, int descriptor) {
  if (message.size() > std::numeric_limits<Length>::max())
    fail("a message of ", message.size(), " bytes is too long");
  auto length = static_cast<Length>(message.size());
  Envelope envelope(&length, sizeof(length));
  cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  check_transfer(TEMP_FAILURE_RETRY(sendmsg(socket, &envelope.header, MSG_NOSIGNAL)), sizeof(length),
                 "send to", socket);
  check_transfer(TEMP_FAILURE_RETRY(send(socket, message.data(), length, MSG_NOSIGNAL)), length, "send to",
                 socket);
}

std::pair<std::string, File> receive_with_descriptor(int socket) {
  Length length = 0;
  Envelope envelope(&length, sizeof(length));
  envelope.header.msg_controllen = CMSG_LEN(sizeof(int));  // no padding, where a second descriptor would fit
  const ssize_t received =
      TEMP_FAILURE_RETRY(recvmsg(socket, &envelope.header, MSG_WAITALL | MSG_CMSG_CLOEXEC));
  int descriptor = -1;
  const cmsghdr* const rights = received > 0 ? CMSG_FIRSTHDR(&envelope.header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS)
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(int));
  File file(descriptor, "shared memory");
  check_transfer(received, sizeof(length), "receive from", socket);
  if (descriptor < 0) fail("cannot receive from socket ", socket, ": no descriptor came with the message");
  std::string message(length, '\0');
  check_transfer(TEMP_FAILURE_RETRY(recv(socket, message.data(), length, MSG_WAITALL)), length,
                 "receive from", socket);
  return {std::move(message), std::move(file)};
}

}  // namespace rondel::system
