// Memory and descriptors that pass between processes.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "system/files.h"

namespace rondel::system {

// Shared memory with no name. `seal` fixes its size, and with `contents` also makes it read-only.
File create_nameless_memory();
void seal(const File& memory, bool contents);

// Named shared memory. Each process that uses it holds a shared lock, which the system drops when the process
// dies; so memory that nobody has locked is dead.
inline constexpr std::string_view kNamedMemoryFolder = "/dev/shm";
// The memory gets its name only once it is locked and its space is reserved.
File create_named_memory(const std::string& name, int64_t nbytes);
File open_named_memory(const std::string& name);
bool remove_named_memory_if_dead(const std::string& name) noexcept;

// A reference count that the system keeps, as the two ends of a pipe. `has_tokens(watcher)` is true while any
// process has a copy of `token` open.
struct Lifeline {
  File watcher;
  File token;
};
Lifeline create_lifeline();
bool has_tokens(const File& watcher) noexcept;

// Send and receive a message of up to 64 KiB with a descriptor, over a Unix socket.
void send_with_descriptor(int socket, std::string_view message, int descriptor);
std::pair<std::string, File> receive_with_descriptor(int socket);

}  // namespace rondel::system
