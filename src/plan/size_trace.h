// SizeTrace records the expressions and guards of the open sizes while a plan is built, and then makes the
// SizeProgram that evaluates them.
#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "plan/size_program.h"

namespace rondel::plan {

// One node of the trace. Equal expressions are one node, so most comparisons need no new guard.
struct Expression {
  SizeTrace* trace;
  int64_t index;  // in the order of creation, which puts operands first
  SizeOp op;
  Size a;
  Size b;
  int64_t example;
  // The guards are these bounds. If they are equal the expression is pinned, and counts as a number.
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;
  int degree = 1;    // how many factors a product has; 1 for anything else
  int64_t slot = 0;  // in the table of sizes; 0 while nothing needs its value
};

class SizeTrace {
 public:
  SizeTrace() = default;
  SizeTrace(const SizeTrace&) = delete;
  SizeTrace& operator=(const SizeTrace&) = delete;

  // Adds the next input of the plan, and returns its shape. The view must outlive the trace.
  Sizes add_input(const TensorView& example);
  // An element of an input, by its row-major index.
  Size element(int64_t input, Size index);
  // The program for all the guards, and for every size that has been made a BoundSize.
  SizeProgram program();

  // How many times an open size has been made a BoundSize.
  int64_t open_bindings() const { return open_bindings_; }

  // The implementation of size.h.
  static Size sum(Size a, Size b);
  static Size product(Size a, Size b);
  static Size quotient(Size a, Size b);
  static std::optional<Size> exact_quotient(Size a, Size b);
  static Size extreme(SizeOp op, Size a, Size b);
  static Size computed(const Sizes& arguments, Formula formula);
  static Size sum_of(Sizes terms);
  static bool is_equal(Size a, Size b);
  static bool is_below(Size a, Size b);
  static BoundSize bound(Size size);

 private:
  struct Monomial;
  using Key = std::tuple<SizeOp, int64_t, const Expression*, int64_t, const Expression*>;

  // The size as a plain number if it is pinned, and else itself.
  static Size plain(Size size) { return size.is_number() ? size.example() : size; }
  // The least and the greatest value that the guards so far allow.
  static std::pair<int64_t, int64_t> bounds(Size size);
  // Whether an open size is at least `number`, with a guard that keeps the answer.
  static bool is_at_least(Size size, int64_t number);
  // op(a, b), of which at least one is open.
  static Size node(SizeOp op, Size a, Size b);
  Size node(SizeOp op, Size a, Size b, int64_t example);

  std::vector<TensorView> examples_;
  std::vector<Sizes> shapes_;
  std::deque<Expression> expressions_;
  std::map<Key, Expression*> known_;
  std::vector<std::pair<Sizes, Formula>> calls_;
  int64_t slots_ = 1;
  int64_t open_bindings_ = 0;
};

}  // namespace rondel::plan
