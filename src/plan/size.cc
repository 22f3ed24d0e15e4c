#include "plan/size.h"

#include <numeric>

#include "plan/size_trace.h"

namespace rondel::plan {

bool Size::is_pinned() const { return expression_->least == expression_->most; }
int64_t Size::open_example() const { return factor_ * expression_->example; }

int64_t Size::pin() const {
  expression_->least = expression_->most = expression_->example;
  return open_example();
}

Size Size::sum(Size a, Size b) { return SizeTrace::sum(a, b); }
Size Size::product(Size a, Size b) { return SizeTrace::product(a, b); }
bool Size::is_equal(Size a, Size b) { return SizeTrace::is_equal(a, b); }
bool Size::is_below(Size a, Size b) { return SizeTrace::is_below(a, b); }
Size operator/(Size a, Size b) { return SizeTrace::quotient(a, b); }
Size min(Size a, Size b) { return SizeTrace::extreme(SizeOp::minimum, a, b); }
Size max(Size a, Size b) { return SizeTrace::extreme(SizeOp::maximum, a, b); }

BoundSize::BoundSize(Size size) : BoundSize(SizeTrace::bound(size)) {}

Size computed(const Sizes& arguments, Formula formula) {
  return SizeTrace::computed(arguments, std::move(formula));
}

std::optional<Size> exact_quotient(Size a, Size b) { return SizeTrace::exact_quotient(a, b); }
Size settled(Size size) { return size < 2 || size.is_number() ? size.fixed() : size; }

Size product_of(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

int64_t product_of(Numbers numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), int64_t{1}, checked_multiply);
}

Size sum_of(Sizes terms) { return SizeTrace::sum_of(std::move(terms)); }

Shape fixed(const Sizes& sizes) {
  Shape numbers;
  numbers.reserve(sizes.size());
  for (const Size& size : sizes) numbers.push_back(size.fixed());
  return numbers;
}

std::string example_text(const Sizes& sizes) {
  Shape numbers;
  for (const Size& size : sizes) numbers.push_back(size.example());
  return bracketed(numbers);
}

}  // namespace rondel::plan
