// Einsum of one or two operands.
#include <cctype>
#include <map>
#include <set>

#include "ops/common.h"

namespace rondel::ops {
namespace {

// A label for each axis: a letter, or a negative number for an axis under the ellipsis, counted from its end.
using Labels = std::vector<int>;

struct Equation {
  std::vector<Labels> operands;
  Labels result;
};

// `hidden` is how many axes an ellipsis stands for. Pass -1 - rank to derive that from an operand's rank.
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

Equation equation_of(InferenceContext& context) {
  std::string text = context.text("equation");
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow);
  context.same(std::ranges::count(left, ',') + 1, std::ssize(context.inputs),
               "the numbers of terms and of inputs");
  Equation equation;
  std::map<int, int> uses;
  for (size_t i = 0; i < context.inputs.size(); ++i) {
    const Labels& labels = equation.operands.emplace_back(labels_of(
        i == 0 ? left.substr(0, left.find(',')) : left.substr(left.find(',') + 1), -1 - context.rank(i)));
    context.shape(i, std::ssize(labels));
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

void infer_einsum(InferenceContext& context) {
  const Equation equation = equation_of(context);
  context.need_one_dtype({0, 1});
  std::map<int, Dim> sizes;
  for (size_t i = 0; i < equation.operands.size(); ++i) {
    std::map<int, Dim> own;
    for (int64_t axis = 0; axis < context.rank(i); ++axis) {
      const auto [size, is_new] = own.emplace(equation.operands[i][axis], context.shape(i)[axis]);
      if (!is_new) context.same(size->second, context.shape(i)[axis], "the sizes along a diagonal");
    }
    for (const auto& [label, size] : own)
      sizes[label] = context.broadcast({sizes.emplace(label, 1).first->second}, {size})[0];
  }
  Dims shape;
  for (const int label : equation.result) shape.push_back(sizes[label]);
  context.set(0, context.dtype(0), shape);
}

// x with an axis for each label in `all`: of size 1 if x lacks the label, and a diagonal if x repeats it.
Value aligned(const Value& x, const Labels& labels, const Labels& all) {
  Value result{x.buffer, x.dtype, Sizes(all.size(), 1), Sizes(all.size(), 0), x.offset};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto place = std::ranges::find(all, labels[axis]) - all.begin();
    result.shape[place] = x.shape[axis];
    result.strides[place] += x.strides[axis];
  }
  return result;
}

// The result has size 1 along any of its labels that no operand has.
Value einsum(const Equation& equation, const Values& operands) {
  Labels all = equation.result;
  for (const Labels& labels : equation.operands) {
    for (const int label : labels) std::ranges::count(all, label) > 0 ? void() : all.push_back(label);
  }
  const Axes summed = axes_from(std::ssize(equation.result), std::ssize(all));
  Value a = aligned(operands[0], equation.operands[0], all);
  if (operands.size() == 1)
    return permuted(reduced(Function::add, a, summed), first_axes(std::ssize(equation.result)));
  Value b = aligned(operands[1], equation.operands[1], all);
  for (const int64_t axis : summed) {
    if (a.shape[axis] != b.shape[axis]) {
      Value& longer = a.shape[axis] == 1 ? b : a;
      longer = reduced(Function::add, longer, {axis});
    }
  }
  return contraction(a, b, std::ssize(summed));
}

Values lower_einsum(LoweringContext& context) { return {einsum(equation_of(context), context.given)}; }

// An operand's gradient is the einsum in which it and the result change places.
Values einsum_gradient(const Backprop& back) {
  Values gradients;
  for (size_t k = 0; k < back.context.given.size(); ++k) {
    Equation equation = equation_of(back.context);
    std::swap(equation.operands[k], equation.result);
    if (std::set<int>(equation.result.begin(), equation.result.end()).size() < equation.result.size())
      fail("there is no gradient for a diagonal");
    Values operands = back.context.given;
    operands[k] = back.dy[0];
    const Value gradient = einsum(equation, operands);
    Sizes shape = gradient.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = shape[axis] == 1 ? back[k].shape[axis] : shape[axis];
    gradients.push_back(expanded(gradient, shape));
  }
  return gradients;
}

AxisEffect einsum_along(InferenceContext& context, size_t input, const AxisPlace& place) {
  const Equation equation = equation_of(context);
  const int label = equation.operands[input][place.axis];
  const auto found = std::ranges::find(equation.result, label);
  return apart_if(found != equation.result.end() && std::ranges::count(equation.operands[input], label) == 1,
                  place.moved_to(found - equation.result.begin()));
}

constexpr Op kEinsum[] = {
    {.name = "Einsum",
     .inputs = {1, 2},
     .infer = infer_einsum,
     .lower = lower_einsum,
     .along = einsum_along,
     .attributes = "equation",
     .is_costly = true,
     .gradient = einsum_gradient,
     .weights = [](const InferenceContext&, size_t, const Shape&) { return std::optional<WeightLayout>(); }}};

}  // namespace

Ops einsum_ops() { return kEinsum; }

}  // namespace rondel::ops
