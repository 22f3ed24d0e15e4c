#include "graph/op.h"

#include <algorithm>

namespace rondel::graph {
namespace {

template <class T>
const T* find_attribute(const Node& node, std::string_view name, const char* kind) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return nullptr;
  const T* const value = std::get_if<T>(&found->second);
  const auto* const integers = std::get_if<std::vector<int64_t>>(&found->second);
  // A file does not say what an empty list is a list of.
  if (value == nullptr && (integers == nullptr || !integers->empty()))
    fail("the attribute ", name, " is not ", kind);
  return value;
}

}  // namespace

const Dims& Site::shape(size_t input) const {
  if (!has(input)) fail("input ", input, " is missing");
  if (!inputs[input].shape) throw Unknown();
  return *inputs[input].shape;
}

const Dims& Site::shape(size_t input, int64_t rank) const {
  if (this->rank(input) != rank)
    fail("input ", input, " has the shape ", text_of(shape(input)), ", expected ", rank, " axes");
  return shape(input);
}

Tensor Site::values(size_t input) {
  if (inputs[input].constant == nullptr) throw Unknown();
  return inputs[input].constant->contiguous();
}

Dims Site::sizes(size_t input) {
  if (has(input) && inputs[input].sizes) return *inputs[input].sizes;
  const std::vector<int64_t> numbers = integers(input);
  return {numbers.begin(), numbers.end()};
}

std::vector<int64_t> Site::integers(size_t input) {
  if (plan::is_floating(dtype(input)))
    fail("input ", input, " is ", to_string(dtype(input)), ", expected integers");
  return plan::numbers_in<int64_t>(few_values(input));
}

std::vector<double> Site::reals(size_t input) { return plan::numbers_in<double>(few_values(input)); }

Tensor Site::few_values(size_t input) {
  const Dim count = product(shape(input));
  if (count.is_number() && count.number() > kMaxValues)
    fail("input ", input, " has ", count.number(), " values, expected a few");
  return values(input);
}

int64_t Site::integer(std::string_view name) const {
  if (!has(name)) fail("the attribute ", name, " is missing");
  return integer(name, 0);
}

int64_t Site::integer(std::string_view name, int64_t otherwise) const {
  const auto* const value = find_attribute<int64_t>(node, name, "an integer");
  return value == nullptr ? otherwise : *value;
}

double Site::real(std::string_view name, double otherwise) const {
  const auto* const value = find_attribute<double>(node, name, "a float");
  return value == nullptr ? otherwise : *value;
}

std::string Site::text(std::string_view name) const {
  const auto* const value = find_attribute<std::string>(node, name, "text");
  return value == nullptr ? "" : *value;
}

size_t Site::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string chosen = text(name);
  const auto* const found = chosen.empty() ? choices.begin() : std::ranges::find(choices, chosen);
  if (found != choices.end()) return found - choices.begin();
  std::string names;
  for (const std::string_view each : choices) names.append(names.empty() ? "" : ", ").append(each);
  fail(name, " is ", excerpt(chosen), ", expected one of: ", names);
}

template <class T>
std::vector<T> Site::list(std::string_view name) const {
  const auto* const value = find_attribute<std::vector<T>>(node, name, "a list of the right type");
  return value == nullptr ? std::vector<T>() : *value;
}
template std::vector<int64_t> Site::list(std::string_view) const;
template std::vector<double> Site::list(std::string_view) const;
template std::vector<std::string> Site::list(std::string_view) const;

void Site::set(size_t output, DType dtype, Dims shape) {
  if (shape.size() > kMaxRank) fail("an output would have ", shape.size(), " axes, the limit is ", kMaxRank);
  if (std::ranges::any_of(shape, [](const Dim& size) { return size.is_number() && size.number() < 0; }))
    fail("an output would have the shape ", text_of(shape));
  if (output < outputs.size()) outputs[output] = {std::move(shape), dtype};
}

Dim Site::same(const Dim& a, const Dim& b, const char* what) {
  if (a == b) return a;
  if (a.is_number() && b.is_number()) {
    std::string shapes;
    for (size_t i = 0; i < inputs.size() && i < 8; ++i) {
      if (has(i) && inputs[i].shape)
        shapes.append(shapes.empty() ? "" : ", ").append(text_of(*inputs[i].shape));
    }
    fail(what, " are ", a.number(), " and ", b.number(), ", expected them equal; its inputs are ", shapes);
  }
  a.is_number() ? note(b, " == ", a) : note(a, " == ", b);
  return b.is_number() || a.is_unknown() ? b : a;
}

void Site::need_at_least(const Dim& size, int64_t least, const char* what) {
  if (!size.is_number()) return min(size, least) == least ? void() : note(size, " >= ", least);
  if (size.number() < least) fail(what, " is ", size.number(), ", expected ", least, " or more");
}

void Site::need_one_dtype(std::initializer_list<size_t> among) const {
  const DType first = dtype(*among.begin());
  for (const size_t input : among) {
    if (has(input) && dtype(input) != first)
      fail("input ", input, " is ", to_string(dtype(input)), ", expected ", to_string(first));
  }
}

Dims Site::broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (int64_t back = 1; back <= std::min(std::ssize(a), std::ssize(b)); ++back) {
    const Dim& x = a.end()[-back];
    const Dim& y = b.end()[-back];
    if (x.is_number() && y.is_number() && x != y && x != 1 && y != 1)
      fail("the shapes ", text_of(a), " and ", text_of(b), " cannot be broadcast");
    result.end()[-back] = x == 1 ? y : y == 1 || x.is_number() ? x : y.is_number() ? y : max(x, y);
  }
  return result;
}

void Site::need_broadcast(const Dims& from, const Dims& to) {
  if (from.size() > to.size()) fail("the shape ", text_of(from), " cannot be broadcast to ", text_of(to));
  for (int64_t back = 1; back <= std::ssize(from); ++back) {
    const Dim& size = from.end()[-back];
    if (size.is_number() && size != 1) same(size, to.end()[-back], "sizes that are broadcast");
  }
}

int64_t checked_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis ", axis, " is out of range for ", rank, " axes");
  return axis < 0 ? axis + rank : axis;
}

plan::Axes checked_axes(std::vector<int64_t> axes, int64_t rank) {
  if (std::ssize(axes) > rank) fail(axes.size(), " axes are listed, and there are only ", rank);
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = checked_axis(*axis, rank);
    if (std::find(axes.begin(), axis, *axis) != axis) fail("axis ", *axis, " is listed twice");
  }
  return axes;
}

}  // namespace rondel::graph
