// Where a model's time goes, and how fast this machine could be.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "rondel/execution.h"

namespace rondel {

// The totals for one op in one layer. Elementwise ops that are fused into a product count as part of it.
struct ProfileRow {
  std::string layer;  // its scope, or where it has none the node's name
  std::string op;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
  double nbytes = 0;        // read and written
  int64_t working_set = 0;  // the bytes that pass between two reads of the same ones
  int threads = 1;
};

// Calls `work`, and times the runs and steps of models that it makes on this thread. The slowest comes first.
std::vector<ProfileRow> profile(const std::function<void()>& work);

// Each measures for some milliseconds. Multiply-adds in float32, counted as two; and reads of this much
// memory.
double peak_flops(const RunOptions& options = {});
double peak_bytes_per_second(int64_t working_set, const RunOptions& options = {});

}  // namespace rondel
