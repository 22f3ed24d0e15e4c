// A cast that neither allocates nor throws.
#pragma once

#include <cstddef>

#include "rondel/dtype.h"

namespace rondel {

// Casts `count` values on the calling thread. Neither dtype may be quantised.
void cast_values(DType source, const std::byte* from, int64_t count, DType target, std::byte* to);

}  // namespace rondel
