#pragma once

#include <utility>

namespace rondel {

// Puts a variable back when it goes out of scope.
template <class T>
struct Restore {
  T& variable;
  T before = variable;
  ~Restore() { variable = std::move(before); }
};

}  // namespace rondel
