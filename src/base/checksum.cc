#include "base/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cinttypes>
#include <cstdio>

namespace rondel {

std::string checksum(const void* data, int64_t nbytes) {
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016" PRIx64, XXH3_64bits(data, nbytes));
  return digits;
}

}  // namespace rondel
