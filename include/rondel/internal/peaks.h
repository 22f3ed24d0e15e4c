// This machine's peak arithmetic and memory speeds, which profiles are rated against. Each function runs a
// benchmark for some milliseconds.
#pragma once

#include <cstdint>

#include "rondel/execution.h"

namespace rondel {

// float32 operations per second, counting a multiply-add as two.
RONDEL_API double peak_flops(const RunOptions& options = {});
// Bytes per second, when reading `working_set` bytes over and over.
RONDEL_API double peak_bytes_per_second(int64_t working_set, const RunOptions& options = {});

}  // namespace rondel
