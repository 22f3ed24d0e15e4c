// Memory and descriptors that pass between processes.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/system_files.h"

namespace rondel::system {

// Memory with no name. After `seal` its size is fixed, and with `contents` its bytes too.
File create_nameless_memory();
void seal(const File& memory, bool contents);

// Named memory. Each user's descriptor holds a shared lock, which the system drops when the user dies; so
// memory that nobody has locked is dead.
inline constexpr std::string_view kNamedMemoryFolder = "/dev/shm";
// Gives it `name` only once it is locked and its space is reserved.
File create_named_memory(const std::string& name, int64_t nbytes);
File open_named_memory(const std::string& name);
bool remove_named_memory_if_dead(const std::string& name) noexcept;

// A reference count that the system keeps: the open copies of `token`, in any process.
struct Lifeline {
  File watcher;
  File token;
};
Lifeline create_lifeline();
bool has_tokens(const File& watcher) noexcept;

// A message of up to 64 KiB and a descriptor, over a Unix socket.
void send_with_descriptor(int socket, std::string_view message, int descriptor);
std::pair<std::string, File> receive_with_descriptor(int socket);

}  // namespace rondel::system
