// Converting a tensor's values to another dtype, as PyTorch does on x86.
#pragma once

#include <optional>

#include "rondel/error.h"
#include "rondel/execution.h"
#include "rondel/tensor.h"

namespace rondel {

// A contiguous tensor in memory of its own, from one on the CPU. A quantised dtype needs `quantization`.
// Packing or unpacking divides or multiplies the last axis.
Tensor cast(const Tensor& tensor, DType dtype, std::optional<Quantization> quantization = {},
            const RunOptions& options = {});

}  // namespace rondel
