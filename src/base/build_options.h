// What a build leaves out. CMake defines the macros, and code tests these constants so that it is always
// compiled.
#pragma once

namespace rondel {

#ifdef RONDEL_RUNTIME_ONLY
inline constexpr bool kIsRuntimeOnly = true;  // no training and no saving
#else
inline constexpr bool kIsRuntimeOnly = false;
#endif

#ifdef RONDEL_NO_IMPORTERS
inline constexpr bool kHasImporters = false;  // the readers of ONNX and amp files
#else
inline constexpr bool kHasImporters = true;
#endif

#if defined(RONDEL_COMPILES_LOOPS) && defined(__x86_64__) && defined(__linux__)
inline constexpr bool kCompilesLoops = true;  // elementwise work becomes machine code when a plan is built
#else
inline constexpr bool kCompilesLoops = false;
#endif

}  // namespace rondel
