#include "causal/counts.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/interval.h"

namespace rondel::causal {
namespace {

// A number of frames by which every function has become periodic.
int64_t far_frames(int64_t period) { return round_up(kMostFrames * 16, period); }

int64_t checked_period(int64_t period) {
  if (period > kMostFrames) fail("its strides add up to more than the limit of ", kMostFrames, " frames");
  return period;
}

}  // namespace

Repetition operator|(const Repetition& a, const Repetition& b) {
  return {checked_period(std::lcm(checked_period(a.period), checked_period(b.period))),
          std::max(a.start, b.start)};
}

Repetition Repetition::strided(int64_t stride) const {
  return {checked_period(checked_multiply(period, stride)), start};
}

Counts::Counts(const Function& function, Repetition known) : period_(checked_period(known.period)) {
  const int64_t far = far_frames(period_);
  std::vector<int64_t> steady;  // one period, continued back to 0
  gain_ = function(far + period_) - function(far);
  for (int64_t i = 0; i < period_; ++i)
    steady.push_back(function(far + i) - checked_multiply(far / period_, gain_));
  const auto expected = [&](int64_t frames) { return steady[frames % period_] + frames / period_ * gain_; };
  if (function(2 * far + 1) != expected(2 * far + 1) || gain_ < 0)
    fail("a size does not grow in step with the clip");

  for (int64_t frames = 0; frames < std::max(start_, known.start) + period_; ++frames) {
    if (start_ > kMostFrames) fail("it reaches further than the limit of ", kMostFrames, " frames");
    if (table_.emplace_back(function(frames)) != expected(frames)) start_ = frames + 1;
  }
  for (int64_t divisor = 1; divisor < period_; ++divisor) {
    if (period_ % divisor != 0) continue;
    const int64_t gain = expected(divisor) - expected(0);
    int64_t frames = 1;
    while (frames < period_ && expected(frames + divisor) - expected(frames) == gain) ++frames;
    if (frames < period_) continue;
    period_ = divisor;
    gain_ = gain;
  }
  table_.resize(start_ + period_);
}

int64_t Counts::most() const { return std::ranges::max(table_); }

bool Counts::never_falls() const {
  return std::ranges::is_sorted(table_) && table_.back() <= (*this)(std::ssize(table_));
}

bool Counts::is_multiple_of(int64_t number) const {
  return gain_ % number == 0 && std::ranges::all_of(table_, [&](int64_t each) { return each % number == 0; });
}

std::optional<int64_t> eventual_constant(const Counts::Function& function, int64_t period) {
  const int64_t far = far_frames(checked_period(period));
  const int64_t value = function(2 * far);
  for (int64_t i = 0; i < period; ++i) {
    if (function(far + i) != value) return {};
  }
  return value;
}

}  // namespace rondel::causal
