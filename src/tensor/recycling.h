// Memory for the length of one call.
#pragma once

#include <cstdint>

#include "rondel/storage.h"

namespace rondel {

// As Storage::recycled, but from spares of its own, so that no lasting block comes to hold a large one of
// these. All but small blocks are whole huge pages: on small pages, packed weights collide in L2.
Storage scratch_storage(int64_t nbytes);

}  // namespace rondel
