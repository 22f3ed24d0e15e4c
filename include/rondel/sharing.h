// Giving another process the same memory: shared memory, a shared file mapping, or memory on a GPU.
//
// Host memory lives until its last user drops it or dies. Memory on a GPU stays allocated until the sender
// and every receiver have done so, but the sender's process must outlive the receivers' use of it.
#pragma once

#include <string>
#include <string_view>

#include "rondel/storage.h"

namespace rondel {

// Sends a storage over a connected Unix socket, after calling Storage::share_memory on it. On a GPU, the
// receiver sees the results of the work that was already queued on `stream`.
RONDEL_API void send_storage(int socket, const Storage& storage, CudaStream stream = nullptr);
// Receives a storage that send_storage sent. A block that arrives twice gives two handles of one block.
RONDEL_API Storage receive_storage(int socket);

// The name of a storage that was shared with ShareBy::name; empty for any other.
RONDEL_API std::string shared_name(const Storage& storage);
// Opens the whole block that has this shared_name.
RONDEL_API Storage open_shared(std::string_view name);

}  // namespace rondel
