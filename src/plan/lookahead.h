// Prefetches what the next trip of a loop will read and write, a little at a time during this trip's maps.
//
// A map takes turns among its operands, a kilobyte at a time, which is too little for the CPU's own
// prefetcher.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace rondel::plan {

class Lookahead {
 public:
  // Starts a trip, and paces it by the work of the one before. Call `add` next.
  void restart() {
    pace_ = (lines_ << kFractionBits) / (work_ + 1) + 1;
    count_ = lines_ = work_ = due_ = 0;
  }

  void add(uintptr_t first, int64_t nbytes) {
    if (count_ == kMostRanges || nbytes < kLeastBytes) return;
    ranges_[count_++] = {first, first + nbytes};
    lines_ += nbytes / kLine;
  }

  bool has_more() const { return count_ > 0; }

  // Says that this much work has been done, and prefetches in proportion.
  void advance(int64_t work) {
    work_ += work;
    for (due_ += work * pace_; count_ > 0 && due_ >= (1 << kFractionBits);) {
      Range& range = ranges_[count_ - 1];
      const uintptr_t end = std::min<uintptr_t>(range.end, range.next + (due_ >> kFractionBits) * kLine);
      due_ -= static_cast<int64_t>((end - range.next + kLine - 1) / kLine) << kFractionBits;
      for (; range.next < end; range.next += kLine) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<const void*>(range.next), 0, 2);
      }
      if (range.next >= range.end) --count_;
    }
  }

 private:
  static constexpr int64_t kLine = 64;
  static constexpr int64_t kLeastBytes =
      1 << 10;  // smaller slices follow each other closely enough for the CPU
  static constexpr int64_t kMostRanges = 32;
  static constexpr int kFractionBits = 16;

  struct Range {
    uintptr_t next;
    uintptr_t end;
  };

  Range ranges_[kMostRanges];
  int64_t count_ = 0;
  int64_t lines_ = 0;  // in all the ranges of this trip
  int64_t work_ = 0;   // so far in this trip
  int64_t pace_ = 0;   // lines for each unit of work; this and the next have kFractionBits
  int64_t due_ = 0;
};

}  // namespace rondel::plan
