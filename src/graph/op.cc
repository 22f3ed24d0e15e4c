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
  // A file does not record the type of an empty list, so an empty list of integers passes for any type.
  if (value == nullptr && (integers == nullptr || !integers->empty()))
    fail("the attribute ", name, " is not ", kind,
         std::holds_alternative<int64_t>(found->second) ? ", but one integer" : "");
  return value;
}

// The size that two compatible sizes broadcast to.
Dim broadcast_size(const Dim& x, const Dim& y) {
  if (x == 1) return y;
  if (y == 1 || x.is_number()) return x;
  if (y.is_number()) return y;
  return max(x, y);
}

}  // namespace

const Dims& InferenceContext::shape(size_t input) const {
  if (!has(input)) fail("input ", input, " is missing");
  if (!inputs[input].shape) throw Unknown();
  return *inputs[input].shape;
}

const Dims& InferenceContext::shape(size_t input, int64_t rank) const {
  if (this->rank(input) != rank)
    fail("input ", input, " has the shape ", text_of(shape(input)), ", expected ", rank, " axes");
  return shape(input);
}

Dim InferenceContext::size_along(size_t input, int64_t axis) const {
  if (!inputs[input].shape || axis < -rank(input) || axis >= rank(input)) return Dim::unknown();
  return shape(input)[checked_axis(axis, rank(input))];
}

plan::Sizes InferenceContext::contents(size_t input) {
  if (inputs[input].constant == nullptr) throw Unknown();
  const Tensor tensor = inputs[input].constant->contiguous();
  plan::Sizes codes;
  for (int64_t i = 0; i < tensor.numel(); ++i)
    codes.emplace_back(plan::encoded(tensor.dtype(), tensor.raw_data() + i * item_size(tensor.dtype())));
  return codes;
}

plan::Sizes InferenceContext::few_contents(size_t input, bool are_integers) {
  const Dim count = product(shape(input));
  if (are_integers && plan::is_floating(dtype(input)))
    fail("input ", input, " is ", to_string(dtype(input)), ", expected integers");
  if (count.is_number() && count.number() > kMaxValues)
    fail("input ", input, " has ", count.text(), " values, expected a few");
  return contents(input);
}

Dims InferenceContext::sizes(size_t input) {
  if (has(input) && inputs[input].sizes) return *inputs[input].sizes;
  const plan::Sizes numbers = few_contents(input, true);
  return {numbers.begin(), numbers.end()};
}

plan::Sizes InferenceContext::real_codes(size_t input) {
  plan::Sizes codes = few_contents(input, false);
  for (plan::Size& code : codes)
    code = plan::is_floating(dtype(input)) ? code : plan::traced_cast(code, dtype(input), DType::float64);
  return codes;
}

std::vector<int64_t> InferenceContext::integers(size_t input) { return fixed(few_contents(input, true)); }

std::vector<double> InferenceContext::reals(size_t input) {
  std::vector<double> numbers;
  for (const plan::Size& code : real_codes(input)) numbers.push_back(plan::real_of(code.fixed()));
  return numbers;
}

int64_t InferenceContext::integer(std::string_view name) const {
  if (!has(name)) fail("the attribute ", name, " is missing");
  return integer(name, 0);
}

int64_t InferenceContext::integer(std::string_view name, int64_t otherwise) const {
  const auto* const value = find_attribute<int64_t>(node, name, "an integer");
  return value == nullptr ? otherwise : *value;
}

double InferenceContext::real(std::string_view name, double otherwise) const {
  const auto* const value = find_attribute<double>(node, name, "a float");
  return value == nullptr ? otherwise : *value;
}

std::string InferenceContext::text(std::string_view name) const {
  const auto* const value = find_attribute<std::string>(node, name, "text");
  return value == nullptr ? "" : *value;
}

size_t InferenceContext::choice(std::string_view name,
                                std::initializer_list<std::string_view> choices) const {
  const std::string chosen = text(name);
  const auto* const found = chosen.empty() ? choices.begin() : std::ranges::find(choices, chosen);
  if (found != choices.end()) return found - choices.begin();
  std::string names;
  for (const std::string_view each : choices) names.append(names.empty() ? "" : ", ").append(each);
  fail(name, " is ", excerpt(chosen), ", expected one of: ", names);
}

template <class T>
std::vector<T> InferenceContext::list(std::string_view name) const {
  const auto* const value = find_attribute<std::vector<T>>(node, name, "a list of the right type");
  return value == nullptr ? std::vector<T>() : *value;
}
template std::vector<int64_t> InferenceContext::list(std::string_view) const;
template std::vector<double> InferenceContext::list(std::string_view) const;
template std::vector<std::string> InferenceContext::list(std::string_view) const;

void InferenceContext::set(size_t output, DType dtype, Dims shape) {
  if (shape.size() > kMaxRank) fail("an output would have ", shape.size(), " axes, the limit is ", kMaxRank);
  if (std::ranges::any_of(shape, [](const Dim& size) { return size.is_number() && size.number() < 0; }))
    fail("an output would have the shape ", text_of(shape));
  if (output < outputs.size()) outputs[output] = {std::move(shape), dtype};
}

Dim InferenceContext::same(const Dim& a, const Dim& b, const char* what) {
  if (a == b) return a;
  if (a.is_number() && b.is_number()) {
    std::string shapes;
    for (size_t i = 0; i < inputs.size() && i < 8; ++i) {
      if (has(i) && inputs[i].shape)
        shapes.append(shapes.empty() ? "" : ", ").append(text_of(*inputs[i].shape));
    }
    fail(what, " are ", a.text(), " and ", b.text(), ", expected them equal; its inputs are ", shapes);
  }
  a.is_number() ? note(b, " == ", a) : note(a, " == ", b);
  return b.is_number() || a.is_unknown() ? b : a;
}

void InferenceContext::need_at_least(const Dim& size, int64_t least, const char* what) {
  if (!size.is_number()) return min(size, least) == least ? void() : note(size, " >= ", least);
  if (size.number() < least) fail(what, " is ", size.text(), ", expected ", least, " or more");
}

void InferenceContext::need_one_dtype(std::initializer_list<size_t> among) const {
  const DType first = dtype(*among.begin());
  for (const size_t input : among) {
    if (has(input) && dtype(input) != first)
      fail("input ", input, " is ", to_string(dtype(input)), ", expected ", to_string(first));
  }
}

Dims InferenceContext::broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (int64_t back = 1; back <= std::min(std::ssize(a), std::ssize(b)); ++back) {
    const Dim& x = a.end()[-back];
    const Dim& y = b.end()[-back];
    if (x.is_number() && y.is_number() && x != y && x != 1 && y != 1)
      fail("the shapes ", text_of(a), " and ", text_of(b), " cannot be broadcast");
    result.end()[-back] = broadcast_size(x, y);
  }
  return result;
}

void InferenceContext::need_broadcast(const Dims& from, const Dims& to) {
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

plan::Axes distinct_axes(std::vector<int64_t> axes, int64_t rank) {
  for (int64_t& axis : axes) axis = checked_axis(axis, rank);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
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
