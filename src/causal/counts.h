// Counts, a number of frames as a function of how many frames a stream has been given.
//
// Strides make such a function periodic, apart from a steady growth, and padding and look-ahead make its
// start irregular. So a table of the start and of one period holds all of it. The table is the shortest that
// does, which lets equal functions be found by comparing tables.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace rondel::causal {

// The limit on a period, and on how long a function may take to become periodic.
inline constexpr int64_t kMostFrames = int64_t{1} << 22;

// How a function is known to repeat: every `period` frames or a divisor of that, and not before `start`.
struct Repetition {
  int64_t period = 1;
  int64_t start = 0;

  // The repetition of a function of two functions. Throws past the limit.
  friend Repetition operator|(const Repetition& a, const Repetition& b);
  // The repetition of this function divided by `stride`.
  Repetition strided(int64_t stride) const;
};

class Counts {
 public:
  using Function = std::function<int64_t(int64_t frames)>;

  // Throws if the function does not repeat so, or not within the limit.
  Counts(const Function& function, Repetition known);

  int64_t operator()(int64_t frames) const {
    if (frames < static_cast<int64_t>(table_.size())) return table_[frames];
    const int64_t periods = period_ == 1 ? frames - start_ : (frames - start_) / period_;
    return table_[frames - periods * period_] + periods * gain_;
  }

  Repetition repetition() const { return {period_, start_}; }
  // The growth in one period.
  int64_t gain() const { return gain_; }
  bool grows_as(const Counts& other) const { return gain_ * other.period_ == other.gain_ * period_; }
  // The largest value, of a function that does not grow.
  int64_t most() const;
  bool never_falls() const;
  bool is_multiple_of(int64_t number) const;

  friend bool operator==(const Counts&, const Counts&) = default;

 private:
  std::vector<int64_t> table_;  // from 0 up to start_ + period_
  int64_t start_ = 0;
  int64_t period_;
  int64_t gain_;
};

// The one value that the function has for all long clips, if there is one.
std::optional<int64_t> eventual_constant(const Counts::Function& function, int64_t period);

}  // namespace rondel::causal
