#include "harness.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return rondel::testing::fuzz({data, size}, "", 8, rondel::parse_safetensors, rondel::safetensors_pieces);
}
