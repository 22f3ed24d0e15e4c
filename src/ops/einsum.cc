// Einsum of one or two operands.
#include <cctype>
#include <map>

#include "ops/common.h"

namespace rondel::ops {
namespace {

// A letter, or a negative number for an axis under the ellipsis, counted from its end.
using Labels = std::vector<int>;

struct Equation {
  std::vector<Labels> operands;
  Labels result;
};

// `hidden` is how many axes an ellipsis stands for, or if negative, minus one less the rank.
Labels labels_of(std::string_view term, int64_t hidden) {
  const size_t dots = term.find("...");
  if (hidden < 0) hidden = -hidden - 1 - (std::ssize(term) - 3);
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t k = -hidden; k < 0; ++k) labels.push_back(static_cast<int>(k));
      i += 2;
    } else if (term[i] > 0 && std::isalpha(term[i]) != 0) {
      labels.push_back(term[i]);
    } else {
      fail("the equation has the term ", excerpt(term), ", expected letters and at most one ellipsis");
    }
  }
  return labels;
}

Equation equation_of(Site& site) {
  std::string text = site.text("equation");
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow);
  site.same(std::ranges::count(left, ',') + 1, std::ssize(site.inputs), "the numbers of terms and of inputs");
  Equation equation;
  std::map<int, int> uses;
  for (size_t i = 0; i < site.inputs.size(); ++i) {
    const Labels& labels = equation.operands.emplace_back(labels_of(
        i == 0 ? left.substr(0, left.find(',')) : left.substr(left.find(',') + 1), -1 - site.rank(i)));
    site.shape(i, std::ssize(labels));
    for (const int label : labels) ++uses[label];
  }
  if (arrow != std::string::npos)
    equation.result = labels_of(text.substr(arrow + 2), uses.empty() ? 0 : std::max(0, -uses.begin()->first));
  for (const auto& [label, count] : uses) {
    if (arrow == std::string::npos && (label < 0 || count == 1)) equation.result.push_back(label);
  }
  for (const int label : equation.result) {
    if (uses.erase(label) == 0)
      fail("the result of ", excerpt(text), " has a letter twice, or one that no input has");
  }
  return equation;
}

void infer_einsum(Site& site) {
  const Equation equation = equation_of(site);
  site.need_one_dtype({0, 1});
  std::map<int, Dim> sizes;
  for (size_t i = 0; i < equation.operands.size(); ++i) {
    std::map<int, Dim> own;
    for (int64_t axis = 0; axis < site.rank(i); ++axis) {
      const auto [size, is_new] = own.emplace(equation.operands[i][axis], site.shape(i)[axis]);
      if (!is_new) site.same(size->second, site.shape(i)[axis], "the sizes along a diagonal");
    }
    for (const auto& [label, size] : own)
      sizes[label] = site.broadcast({sizes.emplace(label, 1).first->second}, {size})[0];
  }
  Dims shape;
  for (const int label : equation.result) shape.push_back(sizes[label]);
  site.set(0, site.dtype(0), shape);
}

// x with an axis for each of `all`: of size 1 where it has none, and a diagonal where it has several.
Value aligned(const Value& x, const Labels& labels, const Labels& all) {
  Value result{x.buffer, x.dtype, Shape(all.size(), 1), Shape(all.size(), 0), x.offset};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto place = std::ranges::find(all, labels[axis]) - all.begin();
    result.shape[place] = x.shape[axis];
    result.strides[place] += x.strides[axis];
  }
  return result;
}

Values lower_einsum(Lowering& site) {
  const Equation equation = equation_of(site);
  Labels all = equation.result;
  for (const Labels& labels : equation.operands) {
    for (const int label : labels) std::ranges::count(all, label) > 0 ? void() : all.push_back(label);
  }
  const Axes summed = axes_from(std::ssize(equation.result), std::ssize(all));
  Value a = aligned(site[0], equation.operands[0], all);
  if (!site[1]) return {reshaped(reduced(Function::add, a, summed), site.output_shape())};
  Value b = aligned(site[1], equation.operands[1], all);
  for (const int64_t axis : summed) {
    if (a.shape[axis] != b.shape[axis]) {
      Value& longer = a.shape[axis] == 1 ? b : a;
      longer = reduced(Function::add, longer, {axis});
    }
  }
  return {contracted(a, b, std::ssize(summed))};
}

constexpr Op kEinsum[] = {
    {.name = "Einsum",
     .inputs = {1, 2},
     .infer = infer_einsum,
     .lower = lower_einsum,
     .attributes = "equation",
     .is_costly = true,
     .weights = [](const Site&, size_t, const Shape&) { return std::optional<WeightLayout>(); }}};

}  // namespace

Ops einsum_ops() { return kEinsum; }

}  // namespace rondel::ops
