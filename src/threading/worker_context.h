// One thread's view of the workers that share a job: its rank, their number, and their barrier.
#pragma once

#include <cstdint>

#include "base/interval.h"

namespace rondel {

class Barrier;

struct WorkerContext {
  int rank = 0;
  int size = 1;
  Barrier* barriers = nullptr;  // [3] one for all the workers, then one for each half
  bool is_cancellable = false;  // set if the job's caller checks for cancellation when it ends

  // This thread's part of `count` items, cut at multiples of `grain`.
  Interval share(int64_t count, int64_t grain = 1) const {
    return Interval{0, count}.piece(rank, size, grain);
  }

  // Returns once every worker has called it; all then see what the others wrote before.
  void sync() const {
    if (size > 1) wait_for_all();
  }

  // Two or more workers can split into halves, which cannot be split again. `side` says which half this
  // thread is in, and `half` gives its context within that half.
  int side() const { return rank < (size + 1) / 2 ? 0 : 1; }
  WorkerContext half() const;

  // Whether the job may stop early, because it is cancelled. Every worker must call it, and all get the same
  // answer.
  bool agree_to_stop() const;

  // The out-of-line part of `sync`.
  void wait_for_all() const;
};

}  // namespace rondel
