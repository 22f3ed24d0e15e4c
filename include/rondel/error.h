// The exception that Rondel throws for bad input. Running out of memory is std::bad_alloc.
#pragma once

#include <stdexcept>

namespace rondel {

// The message names the thing, what was expected and what came.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace rondel
