// GPU memory that other processes use. The reference count is the system's count of open copies of a
// token, so a receiver that is killed gives its reference back too.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "base/system_files.h"
#include "tensor/cuda_module.h"

namespace rondel {

// Returns a ticket and the token. `block` stays allocated for as long as a copy of the token is open.
std::pair<std::string, system::File> lend(const CudaQueue& queue, std::shared_ptr<std::byte> block);

// The lender's block. Dropping it closes the token, once this process's work on it is done.
std::shared_ptr<std::byte> borrow_from_lender(Device device, std::string_view ticket, system::File token);

// Drops the blocks whose tokens are all closed. Lending and allocating on a GPU do it.
void collect_loans();

}  // namespace rondel
