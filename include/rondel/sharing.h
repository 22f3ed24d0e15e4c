// Giving another process the same memory: shared memory, a shared file mapping, or memory on a GPU.
//
// Host memory lives until its last user drops it or dies. Memory on a GPU stays allocated until the sender
// and every receiver have done so, but the sender's process must outlive the receivers' use of it.
#pragma once

#include <string>
#include <string_view>

#include "rondel/storage.h"

namespace rondel {

// Over a connected Unix socket. `send_storage` first calls share_memory. On a GPU, the receiver sees the
// work that was queued on `stream` before. A block that arrives twice is one block.
void send_storage(int socket, const Storage& storage, CudaStream stream = nullptr);
Storage receive_storage(int socket);

// The same for any transport that can carry a file descriptor. Valid between processes of one release.
struct StorageTicket {
  int descriptor;  // the caller's to close, at both ends
  std::string details;
};
StorageTicket export_storage(const Storage& storage, CudaStream stream = nullptr);
Storage import_storage(const StorageTicket& ticket);

// The name of a storage that was shared by name, or else empty; and the whole block of that name.
std::string shared_name(const Storage& storage);
Storage open_shared(std::string_view name);

// Removes the named blocks whose users have all died, and returns how many. Sharing by name does it too.
int sweep_shared_memory();

}  // namespace rondel
