// The release as text, such as "0.1.0".
#pragma once

#include "rondel/version.h"

#define RONDEL_JOIN_NUMBERS(major, minor, patch) #major "." #minor "." #patch
#define RONDEL_JOIN_MACROS(major, minor, patch) RONDEL_JOIN_NUMBERS(major, minor, patch)

namespace rondel {

inline constexpr const char* kVersion =
    RONDEL_JOIN_MACROS(RONDEL_VERSION_MAJOR, RONDEL_VERSION_MINOR, RONDEL_VERSION_PATCH);

}  // namespace rondel
