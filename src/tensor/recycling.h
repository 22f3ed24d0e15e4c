// Scratch memory, which is held for the length of one call and then kept for reuse.
#pragma once

#include <cstdint>

#include "rondel/storage.h"

namespace rondel {

// As Storage::recycled, but from a separate cache, so that a long-lived tensor never ties up a large scratch
// block. All but small blocks are whole huge pages: on small pages, packed weights collide in L2.
Storage scratch_storage(int64_t nbytes);

}  // namespace rondel
