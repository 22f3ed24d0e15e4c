#include "io/onnx/upgrade.h"

#include "base/fail.h"
#include "io/onnx/tensors.h"

namespace rondel::onnx {
namespace {

// An attribute that later opsets take as an input. A name that ends in * stands for all that start so.
struct Moved {
  std::string_view op;
  std::string_view attribute;
  size_t input;
};

constexpr Moved kMoved[] = {{"Clip", "min", 1},       {"Clip", "max", 2},       {"Dropout", "ratio", 1},
                            {"Pad", "pads", 1},       {"Pad", "value", 2},      {"Reduce*", "axes", 1},
                            {"Slice", "starts", 1},   {"Slice", "ends", 2},     {"Slice", "axes", 3},
                            {"Split", "split", 1},    {"Squeeze", "axes", 1},   {"TopK", "k", 1},
                            {"Unsqueeze", "axes", 1}, {"Upsample", "scales", 2}};

template <class T, class Number>
Tensor tensor_from(const std::vector<Number>& values, const Shape& shape) {
  const std::vector<T> converted(values.begin(), values.end());
  return Tensor::borrow(converted.data(), shape).clone();
}

}  // namespace

std::string_view current_name(std::string_view op) {
  return op == "Upsample" ? "Resize" : op == "Scatter" ? "ScatterElements" : op;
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
  if (op == "Scan" && opset < 9) fail("Scan of opset 8, which has a batch axis, is not supported");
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
  if ((op == "Softmax" || op == "LogSoftmax") && opset < 13) {
    attributes.emplace("axis", 1);
    attributes["through_last"] = 1;
  }
  if (const auto to = attributes.find("to");
      op == "Cast" && to != attributes.end() && to->second.index() == 0)
    to->second = std::string(to_string(dtype_of_code(std::get<int64_t>(to->second))));
  // These never changed a result, or did so only at another value.
  for (const char* const name : {"consumed_inputs", "output_sequence"}) attributes.erase(name);
  for (const char* const name : {"spatial", "is_test"}) {
    if (attributes.contains(name) && attributes[name] == graph::Attribute(1)) attributes.erase(name);
  }
}

}  // namespace rondel::onnx
