// Dim, a symbolic size: a number, or a polynomial over named sizes. A quotient, minimum or maximum that does
// not simplify becomes a new name, spelt as the expression. An overlong expression becomes unknown.
//
// While a plan is built there are no names: every Dim is a number, which may be an open plan::Size.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/size.h"

namespace rondel::graph {

class Dim {
 public:
  Dim(int64_t number = 0) : number_(number) {}
  Dim(plan::Size number) : number_(number) {}
  static Dim named(std::string name);
  static Dim unknown();

  bool is_number() const { return terms_ == nullptr; }
  bool is_unknown() const { return terms_ != nullptr && terms_->empty(); }
  plan::Size number() const { return number_; }  // only if is_number()
  // The expression as text, or an empty string if the size is unknown.
  std::string text() const;
  // Solves `*this == 0` for the named size `name`. Empty unless this size is linear in `name`, has no other
  // name, and has an integer root.
  std::optional<int64_t> root(const Dim& name) const;

  // A number for each name.
  using Lookup = std::function<int64_t(const std::string& name)>;
  // The value of a size that is not unknown, given those of its names. A division by zero gives 0.
  int64_t evaluate(const Lookup& values) const;
  // For names that are periodic functions of one variable, apart from a steady growth: a period of this size,
  // given theirs.
  int64_t period(const Lookup& periods) const;

  // Whether the two sizes are equal for all values of the names. An unknown size equals nothing.
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  // Rounds down. Throws for a division by zero.
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);

 private:
  struct Call;
  struct Name {
    std::string text;
    std::shared_ptr<const Call> call = {};  // if the text spells one

    bool operator==(const Name& other) const { return text == other.text; }
    auto operator<=>(const Name& other) const { return text <=> other.text; }
  };
  // Maps each monomial, a sorted list of names, to its coefficient.
  using Terms = std::map<std::vector<Name>, int64_t>;

  static Dim of(Terms terms);
  // A new named size that is spelt as a call, such as "min(a, b)".
  static Dim call(const std::string& function, const Dim& a, const char* separator, const Dim& b);
  Terms terms() const;
  bool is_at_least_zero() const;

  plan::Size number_;
  std::shared_ptr<const Terms> terms_;  // null for a number, and empty for an unknown size
};

using Dims = std::vector<Dim>;

// The product of the sizes from `begin` up to, but not including, `end`.
Dim product(const Dims& sizes, int64_t begin, int64_t end);
inline Dim product(const Dims& sizes) { return product(sizes, 0, std::ssize(sizes)); }
// A shape as text for messages, such as "[batch, 3, ?]".
std::string text_of(const Dims& sizes);

}  // namespace rondel::graph
