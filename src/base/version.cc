#include "base/version.h"
#include "rondel/execution.h"

namespace rondel {

std::string_view version() { return kVersion; }

}  // namespace rondel
