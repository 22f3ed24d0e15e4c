// A program that links allocations.cc counts its calls of operator new, and can make one fail.
#pragma once

#include <atomic>

namespace rondel::testing {

inline std::atomic<int> allocations = 0;
inline int failing_allocation = -1;  // what `allocations` is when it comes

}  // namespace rondel::testing
