// Where a model's time goes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "rondel/execution.h"

namespace rondel {

// The totals for one op in one layer. Elementwise ops that are fused into a matmul count as part of it.
struct ProfileRow {
  std::string layer;  // the node's scope, or its name if it has no scope
  std::string op;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;         // floating-point operations, over all the calls
  double nbytes = 0;        // bytes read and written, over all the calls
  int64_t working_set = 0;  // the bytes that are touched between two reads of the same data
  int threads = 1;          // the most that any call used
};

// Calls `work`, and times every model run and stream step that it makes on this thread. Returns the rows with
// the slowest first.
RONDEL_API std::vector<ProfileRow> profile(const std::function<void()>& work);

}  // namespace rondel
