// Sharing a storage over a transport other than a Unix socket, as Python's multiprocessing needs.
#pragma once

#include <string>

#include "rondel/sharing.h"

namespace rondel {

// What send_storage sends, for any transport that can carry a file descriptor. Both processes must run the
// same release.
struct StorageTicket {
  int descriptor;  // the caller must close it, in the sender and in the receiver
  std::string details;
};
// Shares the storage, and returns the ticket that import_storage opens it with in another process.
RONDEL_API StorageTicket export_storage(const Storage& storage, CudaStream stream = nullptr);
RONDEL_API Storage import_storage(const StorageTicket& ticket);

// Removes the named shared memory whose users have all died, and returns the number of blocks removed.
// Sharing a storage by name also calls this.
RONDEL_API int sweep_shared_memory();

}  // namespace rondel
