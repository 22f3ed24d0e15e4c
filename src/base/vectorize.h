// A hint for loops that the compiler vectorises.
#pragma once

// Goes before a loop, and lets the compiler vectorise it without proving that its pointers do not alias.
#ifdef __clang__
#define RONDEL_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"  // not every such loop can be vectorised
#else
#define RONDEL_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif
