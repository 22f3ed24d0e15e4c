// Half-open intervals of indices, and the rounding that splitting them needs.
#pragma once

#include <cstdint>

namespace rondel {

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }

  // The indices that are below `limit`.
  constexpr Interval below(int64_t limit) const {
    return {begin < limit ? begin : limit, end < limit ? end : limit};
  }

  // Piece `index` of `count` nearly equal pieces, cut at multiples of `grain` from `begin`.
  constexpr Interval piece(int64_t index, int64_t count, int64_t grain = 1) const {
    if (count == 1) return *this;
    const int64_t grains = ceil_div(size(), grain);
    const Interval whole_grains{begin + ceil_div(grains * index, count) * grain,
                                begin + ceil_div(grains * (index + 1), count) * grain};
    return whole_grains.below(end);
  }
};

}  // namespace rondel
