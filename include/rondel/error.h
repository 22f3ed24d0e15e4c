// The exception that Rondel throws for bad input. Running out of memory is std::bad_alloc.
#pragma once

#include <stdexcept>

#include "rondel/export.h"

namespace rondel {

// Thrown for bad input. The message names the thing at fault, what was expected and what came.
class RONDEL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace rondel
