// A hint for loops that the compiler vectorises.
#pragma once

// Before a loop that the compiler may vectorise without proving that its pointers differ.
#ifdef __clang__
#define RONDEL_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"  // not every such loop can be
#else
#define RONDEL_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif
