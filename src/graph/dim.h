// A size: a number, or a polynomial over named sizes. Quotients, minima and maxima that do not simplify
// become names of their own, spelt as the expression. What would grow too long becomes unknown.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace rondel::graph {

class Dim {
 public:
  Dim(int64_t number = 0) : number_(number) {}
  static Dim named(std::string name);
  static Dim unknown();

  bool is_number() const { return terms_ == nullptr; }
  bool is_unknown() const { return terms_ != nullptr && terms_->empty(); }
  int64_t number() const { return number_; }
  // Empty if unknown.
  std::string text() const;

  // Whether they are equal for all values of the names. An unknown size equals nothing.
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  // Rounds down. Throws for a division by zero.
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);

 private:
  // The coefficient of each product of names, which are sorted.
  using Terms = std::map<std::vector<std::string>, int64_t>;

  static Dim of(Terms terms);
  static Dim call(const std::string& function, const Dim& a, const char* separator, const Dim& b);
  Terms terms() const;
  bool is_at_least_zero() const;

  int64_t number_;
  std::shared_ptr<const Terms> terms_;
};

using Dims = std::vector<Dim>;

Dim product(const Dims& sizes, int64_t begin, int64_t end);
inline Dim product(const Dims& sizes) { return product(sizes, 0, std::ssize(sizes)); }
// As in: [batch, 3, ?]
std::string text_of(const Dims& sizes);

}  // namespace rondel::graph
