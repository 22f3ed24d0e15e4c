#include "rondel/execution.h"

namespace rondel {

std::string_view version() { return RONDEL_VERSION; }

}  // namespace rondel
