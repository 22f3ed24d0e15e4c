#include "plan/size_trace.h"

#include <algorithm>

namespace rondel::plan {

// A number times a product of expressions, none of them a product or pinned. Products are kept in this normal
// form, so that strides and counts of elements are the same node however they were multiplied out.
struct SizeTrace::Monomial {
  static constexpr int kMaxDegree = 16;

  explicit Monomial(Size size) : coefficient(size.factor_) { include(size.expression_); }

  void include(Expression* expression) {
    if (expression == nullptr) return;
    if (expression->least == expression->most) {
      coefficient = checked_multiply(coefficient, expression->example);
    } else if (expression->degree > 1) {
      include(expression->a.expression_);
      include(expression->b.expression_);
    } else {
      factors.insert(std::ranges::upper_bound(factors, expression->index, {}, &Expression::index),
                     expression);
    }
  }

  Size size() const {
    if (factors.empty() || coefficient == 0) return coefficient;
    Expression* whole = factors[0];
    for (Expression* const factor : std::span(factors).subspan(1)) {
      const int degree = whole->degree + 1;
      whole = node(SizeOp::multiply, {1, whole}, {1, factor}).expression_;
      if (degree <= kMaxDegree) whole->degree = degree;
    }
    checked_multiply(coefficient, whole->example);
    return {coefficient, whole};
  }

  int64_t coefficient;
  std::vector<Expression*> factors;  // by index
};

Size SizeTrace::node(SizeOp op, Size a, Size b, int64_t example) {
  Expression*& known = known_[{op, a.factor_, a.expression_, b.factor_, b.expression_}];
  if (known == nullptr)
    known = &expressions_.emplace_back(Expression{this, std::ssize(expressions_), op, a, b, example});
  return {1, known};
}

Size SizeTrace::node(SizeOp op, Size a, Size b) {
  const std::optional<int64_t> example = apply(op, a.example(), b.example());
  if (!example) fail("a size made from ", a.example(), " and ", b.example(), " does not fit in 64 bits");
  return (a.expression_ != nullptr ? a : b).expression_->trace->node(op, a, b, *example);
}

Sizes SizeTrace::add_input(const TensorView& example) {
  Sizes& shape = shapes_.emplace_back();
  for (const int64_t size : example.shape)
    shape.push_back(node(SizeOp::axis, std::ssize(examples_), std::ssize(shape), size));
  examples_.push_back(example);
  return shape;
}

Size SizeTrace::element(int64_t input, Size index) {
  const Size value =
      node(SizeOp::element, input, plain(index), read_element(examples_[input], index.example()));
  // Keeps this read in the SizeProgram, so that reads_missing_data reports it even if planning fails.
  if (examples_[input].data == nullptr) bound(value);
  return value;
}

Size SizeTrace::sum(Size a, Size b) {
  a = plain(a);
  b = plain(b);
  if (a.expression_ == b.expression_) return Size(1, a.expression_) * checked_add(a.factor_, b.factor_);
  if (a.expression_ == nullptr || (b.expression_ != nullptr && b.expression_->index < a.expression_->index))
    std::swap(a, b);
  if (b.expression_ != nullptr) return node(SizeOp::add, a, b);
  // (x + 2) + 3 is x + 5, so that padding and then cropping gives the same node again.
  if (const Expression& inner = *a.expression_;
      a.factor_ == 1 && inner.op == SizeOp::add && inner.b.expression_ == nullptr)
    return inner.a + (inner.b + b);
  return b.factor_ == 0 ? a : node(SizeOp::add, a, b);
}

Size SizeTrace::product(Size a, Size b) {
  a = plain(a);
  b = plain(b);
  if (a.expression_ == nullptr) std::swap(a, b);
  const int64_t example = checked_multiply(a.example(), b.example());
  if (a.expression_ == nullptr || b.factor_ == 0) return example;
  if (b.expression_ == nullptr) return {checked_multiply(a.factor_, b.factor_), a.expression_};
  Monomial both(Size(checked_multiply(a.factor_, b.factor_), a.expression_));
  both.include(b.expression_);
  return both.size();
}

std::optional<Size> SizeTrace::exact_quotient(Size a, Size b) {
  if (b == 0) return {};
  Monomial whole(a);
  const Monomial part(b);
  const std::optional<int64_t> times = apply(SizeOp::divide, whole.coefficient, part.coefficient);
  if (!times || whole.coefficient % part.coefficient != 0) return {};
  whole.coefficient = *times;
  for (const Expression* const factor : part.factors) {
    const auto found = std::ranges::find(whole.factors, factor);
    if (found == whole.factors.end()) return {};
    whole.factors.erase(found);
  }
  return whole.size();
}

Size SizeTrace::quotient(Size a, Size b) {
  if (b == 0) fail("a size is divided by zero");
  if (b.is_number() && b == -1) return -a;
  if (a.is_number() && b.is_number()) return *apply(SizeOp::divide, a.example(), b.example());
  const std::optional<Size> exact = exact_quotient(a, b);
  return exact ? *exact : node(SizeOp::divide, plain(a), plain(b));
}

std::pair<int64_t, int64_t> SizeTrace::bounds(Size size) {
  if (size.expression_ == nullptr) return {size.factor_, size.factor_};
  const auto times_factor = [&](int64_t bound) {
    return apply(SizeOp::multiply, size.factor_, bound)
        .value_or((size.factor_ < 0) == (bound < 0) ? INT64_MAX : INT64_MIN);
  };
  return std::minmax({times_factor(size.expression_->least), times_factor(size.expression_->most)});
}

Size SizeTrace::extreme(SizeOp op, Size a, Size b) {
  a = plain(a);
  b = plain(b);
  if (a.expression_ == b.expression_ && a.factor_ == b.factor_) return a;
  if (bounds(a).second <= bounds(b).first) return op == SizeOp::minimum ? a : b;
  if (bounds(b).second <= bounds(a).first) return op == SizeOp::minimum ? b : a;
  return node(op, a, b);
}

Size SizeTrace::computed(const Sizes& arguments, Formula formula) {
  Shape numbers;
  for (const Size& argument : arguments) numbers.push_back(argument.example());
  const int64_t example = formula(numbers);
  const auto open = std::ranges::find_if_not(arguments, &Size::is_number);
  if (open == arguments.end()) return example;
  SizeTrace& trace = *open->expression_->trace;
  trace.calls_.emplace_back(arguments, std::move(formula));
  return trace.node(SizeOp::call, std::ssize(trace.calls_) - 1, 0, example);
}

Size SizeTrace::sum_of(Sizes terms) {
  std::map<int64_t, Size> by_expression;
  for (Size& term : terms) {
    term = plain(term);
    by_expression[term.expression_ == nullptr ? INT64_MAX : term.expression_->index] += term;
  }
  Size total;
  for (const auto& [index, term] : by_expression) total += term;
  return total;
}

bool SizeTrace::is_at_least(Size size, int64_t number) {
  if (number == INT64_MIN) return true;
  Expression& expression = *size.expression_;
  const int64_t factor = size.factor_;
  // The answer changes between `edge` and `edge + 1`.
  const int64_t edge = *apply(SizeOp::divide, factor > 0 ? number - 1 : number, factor);
  if (expression.example > edge) {
    expression.least = std::max(expression.least, edge + 1);
  } else {
    expression.most = std::min(expression.most, edge);
  }
  return (expression.example > edge) == (factor > 0);
}

bool SizeTrace::is_below(Size a, Size b) {
  a = plain(a);
  b = plain(b);
  if (a.expression_ == b.expression_) {
    if (a.expression_ == nullptr || a.factor_ == b.factor_) return a.factor_ < b.factor_;
    return !is_at_least(a - b, 0);
  }
  if (b.expression_ == nullptr) return !is_at_least(a, b.factor_);
  if (a.expression_ == nullptr) return a.factor_ < INT64_MAX && is_at_least(b, a.factor_ + 1);
  return node(SizeOp::less, a, b).fixed() != 0;
}

bool SizeTrace::is_equal(Size a, Size b) {
  a = plain(a);
  b = plain(b);
  if (a.expression_ == b.expression_ && (a.expression_ == nullptr || a.factor_ == b.factor_))
    return a.factor_ == b.factor_;
  if (a.expression_ == nullptr) std::swap(a, b);
  if (b.expression_ == nullptr && a.example() == b.factor_) return a.fixed() == b.factor_;
  if (bounds(a).second < bounds(b).first || bounds(b).second < bounds(a).first) return false;
  return node(SizeOp::equal, a, b).fixed() != 0;
}

BoundSize SizeTrace::bound(Size size) {
  BoundSize result(size.coefficient());
  if (size.is_number()) return result;
  Expression& expression = *size.expression_;
  if (expression.slot == 0) expression.slot = expression.trace->slots_++;
  ++expression.trace->open_bindings_;
  result.slot = expression.slot;
  return result;
}

SizeProgram SizeTrace::program() {
  SizeProgram made;
  for (size_t i = 0; i < shapes_.size(); ++i)
    made.inputs_.push_back({examples_[i].dtype, {shapes_[i].begin(), shapes_[i].end()}});
  // Backwards, so that an instruction gives its operands their slots before they are looked at.
  for (auto each = expressions_.rbegin(); each != expressions_.rend(); ++each) {
    if (each->slot == 0 && each->least == INT64_MIN && each->most == INT64_MAX) continue;
    if (each->slot == 0) each->slot = slots_++;
    if (each->op == SizeOp::call) {
      const auto& [arguments, formula] = calls_[each->a.example()];
      made.calls_.push_back({{arguments.begin(), arguments.end()}, formula});
    }
    const BoundSize a = each->op == SizeOp::call ? BoundSize(std::ssize(made.calls_) - 1) : bound(each->a);
    made.instructions_.push_back({each->op, each->slot, a, each->b, each->least, each->most});
  }
  std::ranges::reverse(made.instructions_);
  for (size_t i = 0; i < made.instructions_.size(); ++i) {
    if (made.instructions_[i].op == SizeOp::element) made.elements_.push_back(i);
  }
  made.table_size_ = slots_;
  return made;
}

}  // namespace rondel::plan
