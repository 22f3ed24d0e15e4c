// One thread's view of the threads that share a job: who it is, how many they are, and their barrier.
#pragma once

#include <cstdint>

#include "base/range.h"

namespace rondel {

class Barrier;

struct Crew {
  int rank = 0;
  int size = 1;
  Barrier* barriers = nullptr;  // the crew's own, then one for each half

  // This thread's part of `count` items, cut at multiples of `grain`.
  Range share(int64_t count, int64_t grain = 1) const { return Range{0, count}.piece(rank, size, grain); }

  // Returns once every member has called it; all then see what the others wrote before.
  void sync() const {
    if (size > 1) wait_for_all();
  }

  // A crew of two or more can work as two halves, which cannot be halved again.
  int side() const { return rank < (size + 1) / 2 ? 0 : 1; }
  Crew half() const;

  void wait_for_all() const;
};

}  // namespace rondel
