// Sorts padded sequences by length into the packed order of backend/schedule.h, for both layers and graphs.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "backend/schedule.h"

namespace rondel {

// Fills `order` [batch] with the sequences' indices, longest first and with ties in their original order, and
// `starts` [steps + 1] with each step's first row. No length may be above `steps`. Allocates nothing.
inline Schedule sort_by_length(std::span<const int64_t> lengths, int64_t steps, int64_t* order,
                               int64_t* starts) {
  const int64_t batch = std::ssize(lengths);
  std::iota(order, order + batch, 0);
  std::sort(order, order + batch,
            [&](int64_t a, int64_t b) { return std::pair(-lengths[a], a) < std::pair(-lengths[b], b); });
  starts[0] = 0;
  for (int64_t step = 0, live = batch; step < steps; ++step) {
    while (live > 0 && lengths[order[live - 1]] <= step) --live;
    starts[step + 1] = starts[step] + live;
  }
  return {steps, batch, starts};
}

}  // namespace rondel
