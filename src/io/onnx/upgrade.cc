#include "io/onnx/upgrade.h"

#include <algorithm>

#include "base/fail.h"
#include "io/onnx/tensors.h"

namespace rondel::onnx {
namespace {

// An attribute that later opsets take as an input. An op name that ends in * matches by prefix.
struct Moved {
  std::string_view op;
  std::string_view attribute;
  size_t input;
};

constexpr Moved kMoved[] = {{"Clip", "min", 1},      {"Clip", "max", 2},       {"DFT", "axis", 2},
                            {"Dropout", "ratio", 1}, {"Pad", "pads", 1},       {"Pad", "value", 2},
                            {"Reduce*", "axes", 1},  {"Slice", "starts", 1},   {"Slice", "ends", 2},
                            {"Slice", "axes", 3},    {"Split", "split", 1},    {"Squeeze", "axes", 1},
                            {"TopK", "k", 1},        {"Unsqueeze", "axes", 1}, {"Upsample", "scales", 2}};

// The ops that meant something else before an opset, in a way that nothing here upgrades. Other old forms
// have attributes or inputs that the op refuses.
constexpr std::pair<std::string_view, int64_t> kOldestOpsets[] = {
    {"GroupNormalization", 21}, {"PRelu", 7}, {"Scan", 9}, {"Selu", 6}, {"Tile", 6}, {"Upsample", 7}};

void check_opset(const graph::Node& node, std::string_view op, int64_t opset) {
  if (opset > kNewestOpset)
    fail("its opset is ", opset, ", and the newest that Rondel knows is ", kNewestOpset);
  const auto* const found =
      std::ranges::find(kOldestOpsets, op, &std::pair<std::string_view, int64_t>::first);
  if (found != std::end(kOldestOpsets) && opset < found->second)
    fail(op, " of opset ", opset, " is not supported, only that of opset ", found->second, " and later");
  const auto is_test = node.attributes.find("is_test");
  if (opset < 7 && (op == "Dropout" || op == "BatchNormalization") &&
      (is_test == node.attributes.end() || is_test->second != graph::Attribute(1)))
    fail("it is in training mode; export the model for inference");
}

template <class T, class Number>
Tensor tensor_from(const std::vector<Number>& values, const Shape& shape) {
  const std::vector<T> converted(values.begin(), values.end());
  return Tensor::borrow(converted.data(), shape).clone();
}

}  // namespace

std::string_view current_name(std::string_view op) {
  if (op == "Upsample") return "Resize";
  if (op == "Scatter") return "ScatterElements";
  return op;
}

Tensor tensor_of(const graph::Attribute& attribute) {
  if (const auto* const value = std::get_if<int64_t>(&attribute))
    return tensor_from<int64_t, int64_t>({*value}, {});
  if (const auto* const value = std::get_if<double>(&attribute))
    return tensor_from<float, double>({*value}, {});
  if (const auto* const values = std::get_if<std::vector<int64_t>>(&attribute))
    return tensor_from<int64_t>(*values, {std::ssize(*values)});
  if (const auto* const values = std::get_if<std::vector<double>>(&attribute))
    return tensor_from<float>(*values, {std::ssize(*values)});
  fail("it has text where numbers are expected");
}

void upgrade(graph::Node& node, std::string_view op, int64_t opset,
             const std::function<graph::ValueId(Tensor)>& add_constant) {
  ByName<graph::Attribute>& attributes = node.attributes;
  check_opset(node, op, opset);
  if (op == "DFT" && opset < 20) attributes.emplace("axis", 1);
  if (op == "HammingWindow" && opset < 29) {
    attributes.emplace("alpha", 25.0 / 46);
    attributes.emplace("beta", 21.0 / 46);
  }
  if (op == "Upsample" || (op == "Resize" && opset < 11)) {
    if (!node.inputs.empty()) node.inputs.insert(node.inputs.begin() + 1, graph::kAbsent);
    attributes["coordinate_transformation_mode"] = "asymmetric";
    attributes["nearest_mode"] = "outward";
  }
  for (const Moved& moved : kMoved) {
    const bool applies =
        moved.op.ends_with('*') ? op.starts_with(moved.op.substr(0, moved.op.size() - 1)) : op == moved.op;
    const auto found = applies ? attributes.find(moved.attribute) : attributes.end();
    if (found == attributes.end()) continue;
    node.inputs.resize(std::max(node.inputs.size(), moved.input + 1), graph::kAbsent);
    node.inputs[moved.input] = add_constant(tensor_of(found->second));
    attributes.erase(found);
  }
  if ((op == "Softmax" || op == "LogSoftmax" || op == "Hardmax") && opset < 13) {
    attributes.emplace("axis", 1);
    attributes["through_last"] = 1;
  }
  if (op == "Clip" && (node.inputs.size() < 3 || std::ranges::count(node.inputs, graph::kAbsent) > 0))
    attributes["finite"] = 1;
  // Graphs name a dtype, where ONNX has a code for it, or 0 for the default.
  for (const char* const name : {"to", "dtype", "output_dtype", "output_datatype"}) {
    const auto found = attributes.find(name);
    if (found == attributes.end() || found->second.index() != 0) continue;
    const int64_t code = std::get<int64_t>(found->second);
    code == 0 ? void(attributes.erase(found))
              : void(found->second = std::string(to_string(dtype_of_code(code))));
  }
  // QuantizeLinear divides in float32, which the code 1 asks for.
  for (const int64_t code : {0, 1}) {
    if (op == "QuantizeLinear" && attributes.contains("precision") &&
        attributes["precision"] == graph::Attribute(code))
      attributes.erase("precision");
  }
  // Old attributes that can be dropped: the first two never affect a result, and the next two do not when 1.
  for (const char* const name : {"consumed_inputs", "output_sequence"}) attributes.erase(name);
  for (const char* const name : {"spatial", "is_test"}) {
    if (attributes.contains(name) && attributes[name] == graph::Attribute(1)) attributes.erase(name);
  }
}

}  // namespace rondel::onnx
