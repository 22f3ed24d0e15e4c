#include "models.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return rondel::testing::fuzz_model(rondel::piece_of({data, size}));
}
