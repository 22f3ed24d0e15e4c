// A scope guard for temporary changes to a variable.
#pragma once

#include <utility>

namespace rondel {

// Saves a variable's value, and restores it at the end of the scope.
template <class T>
struct Restore {
  T& variable;
  T before = variable;
  ~Restore() { variable = std::move(before); }
};

}  // namespace rondel
