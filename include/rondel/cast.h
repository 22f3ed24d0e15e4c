// Converting a tensor's values to another dtype, as PyTorch does on x86.
#pragma once

#include <optional>

#include "rondel/error.h"
#include "rondel/execution.h"
#include "rondel/tensor.h"

namespace rondel {

// Converts a tensor on the CPU to `dtype`, and returns a contiguous copy. A quantised dtype needs
// `quantization`. Casting to a packed dtype divides the size of the last axis, and casting from one
// multiplies it.
RONDEL_API Tensor cast(const Tensor& tensor, DType dtype, std::optional<Quantization> quantization = {},
                       const RunOptions& options = {});

}  // namespace rondel
