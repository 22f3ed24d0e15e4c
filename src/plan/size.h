// Size, an integer that a plan may leave open: an input's length, an offset that arrives as a value, or
// anything computed from those.
//
// A plan is built while looking at one call, the example. Arithmetic on an open Size records an expression.
// Comparing one gives the answer for the example, and records a guard: a condition that a later call must
// meet to use the plan. So code that builds a plan treats a Size as a number, and the plan serves every call
// that would have taken the same branches.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/fail.h"
#include "rondel/tensor.h"

namespace rondel::plan {

class SizeTrace;
struct Expression;

class Size {
 public:
  Size(int64_t number = 0) : factor_(number) {}

  // Whether it is the same in every call that the plan serves.
  bool is_number() const { return expression_ == nullptr || is_pinned(); }
  // Its value, with a guard that restricts the plan to that value. Each other value then needs a new plan.
  int64_t fixed() const { return expression_ == nullptr ? factor_ : pin(); }
  // Its value for the example, with no guard. Only for messages, and for choices that change no result.
  int64_t example() const { return expression_ == nullptr ? factor_ : open_example(); }
  // The number that multiplies its open part, as 64 in 64 * batch; or its value, if it is a number.
  int64_t coefficient() const { return is_number() ? example() : factor_; }

  // Arithmetic throws on overflow. Division rounds down, and throws for a divisor of zero.
  friend Size operator+(Size a, Size b) {
    return are_plain(a, b) ? checked_add(a.factor_, b.factor_) : sum(a, b);
  }
  friend Size operator*(Size a, Size b) {
    return are_plain(a, b) ? checked_multiply(a.factor_, b.factor_) : product(a, b);
  }
  friend Size operator-(Size a) { return a * -1; }
  friend Size operator-(Size a, Size b) { return a + -b; }
  friend Size operator/(Size a, Size b);
  friend Size operator%(Size a, Size b) { return a - a / b * b; }
  Size& operator+=(Size other) { return *this = *this + other; }
  Size& operator*=(Size other) { return *this = *this * other; }
  Size& operator/=(Size other) { return *this = *this / other; }
  // These two record no guard, unlike std::min and std::max.
  friend Size min(Size a, Size b);
  friend Size max(Size a, Size b);

  friend bool operator==(Size a, Size b) { return are_plain(a, b) ? a.factor_ == b.factor_ : is_equal(a, b); }
  friend bool operator<(Size a, Size b) { return are_plain(a, b) ? a.factor_ < b.factor_ : is_below(a, b); }
  friend bool operator>(Size a, Size b) { return b < a; }
  friend bool operator<=(Size a, Size b) { return !(b < a); }
  friend bool operator>=(Size a, Size b) { return !(a < b); }
  friend Size abs(Size a) { return a < 0 ? -a : a; }

 private:
  friend class SizeTrace;
  friend struct BoundSize;

  Size(int64_t factor, Expression* expression) : factor_(factor), expression_(expression) {}
  static bool are_plain(Size a, Size b) { return a.expression_ == nullptr && b.expression_ == nullptr; }
  static Size sum(Size a, Size b);
  static Size product(Size a, Size b);
  static bool is_equal(Size a, Size b);
  static bool is_below(Size a, Size b);
  bool is_pinned() const;
  int64_t pin() const;
  int64_t open_example() const;

  int64_t factor_;  // the size is this times the expression, if there is one
  Expression* expression_ = nullptr;
};

using Sizes = std::vector<Size>;

// A Size as a step keeps it, to read in each run: `factor` times an entry of the run's table of sizes.
struct BoundSize {
  BoundSize(int64_t number = 0) : factor(number) {}
  BoundSize(Size size);

  int64_t in(const int64_t* table) const { return factor * table[slot]; }

  int64_t factor;
  int64_t slot = 0;  // entry 0 of every table is 1
};

// The table for steps that have no open size.
inline constexpr int64_t kNoOpenSizes[] = {1};

using Numbers = std::span<const int64_t>;
// Any function of at most kMaxRank integers. It must not allocate, unless it throws an Error to refuse them.
using Formula = std::function<int64_t(Numbers)>;

// formula(arguments), as a Size. The formula is kept, and runs whenever sizes are bound.
Size computed(const Sizes& arguments, Formula formula);

// As a == b, but records no guard if they differ. For an optimisation that it is always safe to miss.
inline bool are_kept_equal(Size a, Size b) { return a.example() == b.example() && a == b; }
// a / b, if b divides a whatever the open sizes are.
std::optional<Size> exact_quotient(Size a, Size b);
// Fixes a size below 2, and guards any other to stay at 2 or more. Broadcasting and layouts treat empty and
// single axes specially, so each of those gets a plan of its own.
Size settled(Size size);

Size product_of(const Sizes& sizes);
int64_t product_of(Numbers numbers);
// The sum, with like terms collected so that it binds quickly.
Size sum_of(Sizes terms);

inline Sizes sizes_of(Numbers numbers) { return {numbers.begin(), numbers.end()}; }
// Size::fixed of each.
Shape fixed(const Sizes& sizes);
// The example's sizes as they appear in messages: [3, 4].
std::string example_text(const Sizes& sizes);

}  // namespace rondel::plan
