// IPC references, which keep GPU memory allocated while other processes use it. The reference count is the
// system's count of open copies of a file descriptor, the token, so a receiver that is killed gives its
// reference back too.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "system/files.h"
#include "tensor/cuda_module.h"

namespace rondel {

// Exports a block, and returns its ticket and a token. `block` stays allocated for as long as a copy of the
// token is open.
std::pair<std::string, system::File> create_ipc_reference(const CudaQueue& queue,
                                                          std::shared_ptr<std::byte> block);

// Maps the sender's block. Dropping the result closes the token, once this process's work on the block is
// done.
std::shared_ptr<std::byte> open_ipc_reference(Device device, std::string_view ticket, system::File token);

// Drops the exported blocks whose tokens are all closed. Exporting a block and allocating on a GPU call this.
void collect_ipc_references();

}  // namespace rondel
