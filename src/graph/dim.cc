#include "graph/dim.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"

namespace rondel::graph {
namespace {

constexpr size_t kMaxTerms = 16;
constexpr size_t kMaxFactors = 16;
constexpr size_t kMaxName = 300;

int64_t floor_div(int64_t a, int64_t b) { return (plan::Size(a) / b).fixed(); }

}  // namespace

struct Dim::Call {
  std::string function;
  Dim a;
  Dim b;
};

Dim Dim::named(std::string name) {
  return name.empty() || name.size() > kMaxName ? unknown() : of({{{Name{std::move(name)}}, 1}});
}

Dim Dim::unknown() {
  Dim dim;
  dim.terms_ = std::make_shared<Terms>();
  return dim;
}

Dim Dim::of(Terms terms) {
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  if (terms.empty()) return 0;
  if (terms.size() == 1 && terms.begin()->first.empty()) return terms.begin()->second;
  const auto is_long = [](const auto& term) { return term.first.size() > kMaxFactors; };
  if (terms.size() > kMaxTerms || std::ranges::any_of(terms, is_long)) return unknown();
  Dim dim;
  dim.terms_ = std::make_shared<Terms>(std::move(terms));
  return dim;
}

Dim::Terms Dim::terms() const { return is_number() ? Terms{{{}, number_.fixed()}} : *terms_; }

std::string Dim::text() const {
  if (is_number()) return std::to_string(number_.example());
  std::string text;
  for (auto term = terms_->rbegin(); term != terms_->rend(); ++term) {
    const auto& [names, coefficient] = *term;
    if (!text.empty()) {
      text += coefficient < 0 ? " - " : " + ";
    } else if (coefficient < 0) {
      text += "-";
    }
    std::string factors = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (factors == "1" && !names.empty()) factors.clear();
    for (const Name& name : names) factors.append(factors.empty() ? "" : " * ").append(name.text);
    text += factors;
  }
  return text;
}

std::optional<int64_t> Dim::root(const Dim& name) const {
  if (is_number() || is_unknown()) return {};
  const int64_t slope = terms_->rbegin()->second;
  const Dim rest = name * slope - *this;
  if (!rest.is_number() || rest / slope * slope != rest) return {};
  return (rest / slope).number().fixed();
}

Dim Dim::call(const std::string& function, const Dim& a, const char* separator, const Dim& b) {
  if (a.is_unknown() || b.is_unknown()) return unknown();
  const auto operand = [&](const Dim& dim) {
    const bool is_compound = !dim.is_number() && (dim.terms_->size() > 1 ||
                                                  (&dim == &b && dim.text().find('*') != std::string::npos));
    return is_compound && function == "floor" ? std::string(1, '(').append(dim.text()).append(")")
                                              : dim.text();
  };
  const Name name{function + "(" + operand(a) + separator + operand(b) + ")",
                  std::make_shared<const Call>(Call{function, a, b})};
  return name.text.size() > kMaxName ? unknown() : of({{{name}, 1}});
}

int64_t Dim::evaluate(const Lookup& values) const {
  if (is_number()) return number_.fixed();
  const auto value_of = [&](const Name& name) -> int64_t {
    if (name.call == nullptr) return values(name.text);
    const int64_t a = name.call->a.evaluate(values);
    const int64_t b = name.call->b.evaluate(values);
    if (name.call->function == "floor") return b == 0 ? 0 : floor_div(a, b);
    return name.call->function == "min" ? std::min(a, b) : std::max(a, b);
  };
  int64_t sum = 0;
  for (const auto& [names, coefficient] : *terms_) {
    int64_t term = coefficient;
    for (const Name& name : names) term = checked_multiply(term, value_of(name));
    sum = checked_add(sum, term);
  }
  return sum;
}

int64_t Dim::period(const Lookup& periods) const {
  const auto common = [](int64_t a, int64_t b) { return checked_multiply(a / std::gcd(a, b), b); };
  int64_t all = 1;
  for (const auto& [names, coefficient] : terms()) {
    for (const auto& [text, call] : names) {
      int64_t own =
          call == nullptr ? periods(text) : common(call->a.period(periods), call->b.period(periods));
      if (call != nullptr && call->function == "floor" && call->b.is_number())
        own = checked_multiply(own, abs(call->b.number_).fixed());
      all = common(all, own);
    }
  }
  return all;
}

// Names stand for sizes, which are not negative.
bool Dim::is_at_least_zero() const {
  return is_number() ? number_ >= 0 : !is_unknown() && std::ranges::all_of(*terms_, [](const auto& term) {
    return term.second > 0;
  });
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.is_number() || b.is_number()) return a.is_number() && b.is_number() && a.number_ == b.number_;
  return !a.is_unknown() && *a.terms_ == *b.terms_;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return a.number_ + b.number_;
  if (a.is_unknown() || b.is_unknown()) return Dim::unknown();
  Dim::Terms sum = a.terms();
  for (const auto& [names, coefficient] : b.terms()) sum[names] = checked_add(sum[names], coefficient);
  return Dim::of(std::move(sum));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return a.number_ * b.number_;
  if (a.is_unknown() || b.is_unknown()) return Dim::unknown();
  Dim::Terms product;
  for (const auto& [left, x] : a.terms()) {
    for (const auto& [right, y] : b.terms()) {
      std::vector<Dim::Name> names;
      std::ranges::merge(left, right, std::back_inserter(names));
      product[names] = checked_add(product[names], checked_multiply(x, y));
    }
  }
  return Dim::of(std::move(product));
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b.is_number() && (a.is_number() || b.number_ == 0)) return a.number_ / b.number_;
  if (a == b) return 1;
  if (a.is_unknown() || b.is_unknown() || b.terms().size() > 1) return Dim::call("floor", a, " / ", b);
  const auto [divisor_names, divisor] = *b.terms().begin();
  // A name is taken to be at least 0, so the negative terms of a quotient are kept outside of it.
  for (const auto& [names, coefficient] : a.terms()) {
    if (coefficient >= 0 || names.empty() || !b.is_number() || divisor < 0) continue;
    const Dim whole = Dim::of({{names, floor_div(coefficient, divisor)}});
    return whole + (a - whole * b) / b;
  }
  Dim::Terms quotient;
  for (const auto& [names, coefficient] : a.terms()) {
    // If all the other terms divide evenly, the constant term can be rounded alone.
    const bool is_even = divisor == -1 || coefficient % divisor == 0;
    if (!std::ranges::includes(names, divisor_names) || (!is_even && !names.empty()))
      return Dim::call("floor", a, " / ", b);
    std::vector<Dim::Name> rest;
    std::ranges::set_difference(names, divisor_names, std::back_inserter(rest));
    quotient[rest] = floor_div(coefficient, divisor);
  }
  return Dim::of(std::move(quotient));
}

Dim min(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return min(a.number_, b.number_);
  if ((b - a).is_at_least_zero()) return a;
  if ((a - b).is_at_least_zero()) return b;
  return Dim::call("min", a, ", ", b);
}

Dim max(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return max(a.number_, b.number_);
  if ((b - a).is_at_least_zero()) return b;
  if ((a - b).is_at_least_zero()) return a;
  return Dim::call("max", a, ", ", b);
}

Dim product(const Dims& sizes, int64_t begin, int64_t end) {
  Dim result = 1;
  for (int64_t i = begin; i < end; ++i) result = result * sizes[i];
  return result;
}

std::string text_of(const Dims& sizes) {
  std::string text = "[";
  for (const Dim& size : sizes)
    text.append(text.size() > 1 ? ", " : "").append(size.is_unknown() ? "?" : size.text());
  return text + "]";
}

}  // namespace rondel::graph
