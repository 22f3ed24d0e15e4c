#include "harness.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return rondel::testing::fuzz({data, size}, {"\x93NUMPY\1\0", 8}, 2, rondel::parse_npy, rondel::npy_pieces);
}
