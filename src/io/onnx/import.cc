#include "io/onnx/import.h"

#include <algorithm>
#include <set>

#include "base/restore.h"
#include "graph/passes.h"
#include "io/files.h"
#include "io/onnx/fields.h"
#include "io/onnx/order.h"
#include "io/onnx/rewriter.h"
#include "io/onnx/tensors.h"
#include "io/onnx/upgrade.h"
#include "ops/table.h"

namespace rondel::onnx {
namespace {

using graph::Graph;
using graph::kAbsent;
using graph::ValueId;
using Attributes = std::map<std::string_view, Message>;

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

// The standard opset among these. Of several, the highest counts.
int64_t opset_in(const std::vector<Message>& opsets, int64_t otherwise) {
  std::optional<int64_t> highest;
  for (const Message opset : opsets) {
    if (is_standard(opset.text(opset_field::kDomain)))
      highest = std::max(highest, std::optional(opset.integer(opset_field::kVersion)));
  }
  return highest.value_or(otherwise);
}

Metadata metadata_in(const std::vector<Message>& entries) {
  Metadata metadata;
  for (const Message entry : entries)
    metadata[std::string(entry.text(entry_field::kKey))] = entry.text(entry_field::kValue);
  return metadata;
}

graph::Attribute read_attribute(Message attribute) {
  using namespace attribute_field;
  // The codes of AttributeProto.AttributeType, for the fields in this order. Old files leave the code out.
  constexpr std::pair<int64_t, uint32_t> types[] = {{1, kFloat},  {2, kInt},  {3, kString},
                                                    {6, kFloats}, {7, kInts}, {8, kStrings}};
  const int64_t type = attribute.integer(kType);
  for (const auto& [code, field] : types) {
    if (type == 0 ? !attribute.has(field) : type != code) continue;
    if (field == kFloat) return double{attribute.real(field)};
    if (field == kInt) return attribute.integer(field);
    if (field == kString) return std::string(attribute.text(field));
    if (field == kInts) return attribute.numbers<int64_t>(field);
    const std::vector<float> floats = attribute.numbers<float>(kFloats);
    if (field == kFloats) return std::vector<double>(floats.begin(), floats.end());
    const std::vector<std::string_view> texts = attribute.texts(field);
    return std::vector<std::string>(texts.begin(), texts.end());
  }
  fail("the attribute ", excerpt(attribute.text(kName)), " is of a type that is not supported");
}

// The scope in a node's name. PyTorch names a node after its modules, as in "/encoder/lstm/Transpose".
std::string scope_in(std::string_view name) {
  const size_t end = name.rfind('/');
  const size_t begin = name.starts_with('/') ? 1 : 0;
  return std::string(end == std::string_view::npos || end < begin ? "" : name.substr(begin, end - begin));
}

// The names of values that are in scope in one graph, or in one call of a function.
struct Names {
  const Names* outer;
  const Attributes* arguments;  // the attributes that the function was called with
  int64_t opset;
  int depth;
  std::map<std::string_view, ValueId> values = {};

  ValueId find(std::string_view name) const {
    if (name.empty()) return kAbsent;
    const auto found = values.find(name);
    if (found == values.end() && outer == nullptr) fail("nothing makes ", excerpt(name));
    return found == values.end() ? outer->find(name) : found->second;
  }
};

class Importer {
 public:
  Importer(Message model, const std::optional<std::filesystem::path>& path, const ModelOptions& options)
      : tensors_(path, options.memory_limit), weights_as_inputs_(options.weights_as_inputs) {
    for (const Message function : model.messages(model_field::kFunctions))
      functions_[{function.text(function_field::kDomain), function.text(function_field::kName),
                  function.text(function_field::kOverload)}] = function;
    const Message top = model.message(model_field::kGraph);
    const Names none{nullptr, nullptr, opset_in(model.messages(model_field::kOpsets), kNewestOpset), -1};
    network.graph = read_graph(top, none);
    network.external_files = tensors_.external_files();
    network.metadata = metadata_in(model.messages(model_field::kMetadata));
    std::string missing;
    for (const std::string& op : unsupported_) missing.append(missing.empty() ? "" : ", ").append(op);
    if (!missing.empty()) fail("the model has ops that Rondel does not support: ", missing);
    for (const Message input : true_inputs(top, weights_as_inputs_))
      network.inputs.push_back(read_port(input));
    for (const std::string& name : weights_as_inputs_) {
      if (std::ranges::count(network.inputs, name, &Port::name) == 0)
        fail("the graph has no input ", excerpt(name));
    }
    if (rewrites_.seed != kAbsent) {
      network.graph.inputs.push_back(rewrites_.seed);
      network.inputs.push_back({std::string(kSeedInput), DType::uint64, {{SymbolicSize(2)}}});
      network.streaming.fixed[network.inputs.back().name] = Tensor::zeros({2}, DType::uint64);
    }
    read_header(model, top);
    for (const Message output : top.messages(graph_field::kOutputs))
      network.outputs.push_back(read_port(output));
  }

  graph::Network network;

 private:
  void read_header(Message model, Message top) {
    OnnxHeader& header = network.onnx_header;
    header = {std::string(model.text(model_field::kProducer)),
              std::string(top.text(graph_field::kName)),
              std::string(model.text(model_field::kDomain)),
              std::string(model.text(model_field::kDoc)),
              std::string(top.text(graph_field::kDoc)),
              model.has(model_field::kVersion) ? model.integer(model_field::kVersion) : INT64_MAX};
    // Before IR version 4, every weight had to be listed as an input.
    if (model.integer(model_field::kIrVersion) < 4) return;
    std::set<std::string_view> inputs;
    for (const Port& port : network.inputs) inputs.insert(port.name);
    for (const Message input : top.messages(graph_field::kInputs)) {
      if (!inputs.contains(input.text(port_field::kName))) header.overridable.push_back(read_port(input));
    }
  }

  // A graph's inputs without its weights, which a file may list among them, apart from those in `kept`.
  static std::vector<Message> true_inputs(Message source, std::span<const std::string> kept = {}) {
    std::set<std::string_view> weights;
    for (const Message tensor : source.messages(graph_field::kInitializers))
      weights.insert(tensor.text(tensor_field::kName));
    for (const std::string& name : kept) weights.erase(name);
    std::vector<Message> inputs = source.messages(graph_field::kInputs);
    std::erase_if(inputs, [&](Message input) { return weights.contains(input.text(port_field::kName)); });
    return inputs;
  }

  ValueId new_value() { return graph::add_value(network); }

  ValueId add_constant(std::string_view name, Tensor tensor) {
    const ValueId id = new_value();
    network.constants[id] = {std::string(name), std::move(tensor)};
    return id;
  }

  // `holder` is the op of the node that has the graph, if it is nested.
  Graph read_graph(Message source, const Names& outer, std::string_view holder = {}) {
    Names names{&outer, outer.arguments, outer.opset, outer.depth + 1};
    if (source.has(graph_field::kSparseInitializers)) fail("sparse weights are not supported");
    Graph result;
    const std::span<const std::string> kept =
        names.depth == 0 ? weights_as_inputs_ : std::span<const std::string>();
    for (const Message input : true_inputs(source, kept))
      result.inputs.push_back(names.values[input.text(port_field::kName)] = new_value());
    for (const Message tensor : source.messages(graph_field::kInitializers)) {
      const std::string_view name = tensor.text(tensor_field::kName);
      if (std::ranges::count(kept, name) == 0) names.values[name] = add_constant(name, tensors_.read(tensor));
    }
    const Restore<ValueIds> counters{rewrites_.counters};
    if (holder == "Loop" || holder == "Scan")
      rewrites_.counters.push_back(holder == "Loop" && !result.inputs.empty() ? result.inputs[0] : kAbsent);
    read_nodes(source.messages(graph_field::kNodes), names, result);
    for (const Message output : source.messages(graph_field::kOutputs))
      result.outputs.push_back(names.find(output.text(port_field::kName)));
    return result;
  }

  void read_nodes(const std::vector<Message>& nodes, Names& names, Graph& into) {
    if (names.depth > graph::kMaxNesting)
      fail("graphs and functions are nested deeper than the limit of ", graph::kMaxNesting);
    if ((nodes_ += std::ssize(nodes)) > graph::kMaxValues)
      fail("the graph has more nodes than the limit of ", graph::kMaxValues);
    for (const Message source : in_order(nodes, names.depth)) {
      const std::vector<std::string_view> outputs = source.texts(node_field::kOutputs);
      graph::Node node;
      node.op = source.text(node_field::kOp);
      node.name = source.text(node_field::kName);
      node.scope = scope_in(node.name);
      if (node.name.empty() && !outputs.empty()) node.name = outputs[0];
      std::vector<ValueId> made;
      blaming(node, [&] { made = read_node(source, node, names, into); });
      for (size_t k = 0; k < outputs.size(); ++k)
        names.values[outputs[k]] = k < made.size() ? made[k] : new_value();
      if (node.definition != nullptr) into.nodes.push_back(std::move(node));
    }
  }

  // Returns the node's outputs. Leaves node.definition null if there is no node to add: for a constant, an
  // inlined function, a rewritten op or an unsupported op.
  std::vector<ValueId> read_node(Message source, graph::Node& node, const Names& names, Graph& into) {
    const std::string_view op = node.op;
    const std::string_view domain = source.text(node_field::kDomain);
    for (const std::string_view name : source.texts(node_field::kInputs))
      node.inputs.push_back(names.find(name));
    Attributes attributes = attributes_of(source, names);
    const std::string full_name =
        is_standard(domain) ? std::string(op) : std::string(domain).append(".").append(op);
    if (const Rewrite* const rewrite = find_rewrite(full_name))
      return rewritten(*rewrite, node, attributes, names, into);
    const graph::Op* const definition = is_standard(domain) ? ops::find_op(current_name(op)) : nullptr;
    if (const auto function = functions_.find({domain, op, source.text(node_field::kOverload)});
        function != functions_.end() && definition == nullptr)
      return call(function->second, node.inputs, attributes, names, into);
    if (is_standard(domain) && op == "Constant") {
      if (attributes.size() != 1) fail("it has ", attributes.size(), " attributes, expected 1");
      const auto& [kind, value] = *attributes.begin();
      return {add_constant(source.text(node_field::kOutputs),
                           kind == "value" ? tensors_.read(value.message(attribute_field::kTensor))
                                           : tensor_of(read_attribute(value)))};
    }
    if (definition == nullptr) {
      unsupported_.insert(excerpt(full_name));
      for (const auto& [name, attribute] : attributes)
        read_graph(attribute.message(attribute_field::kGraph), names);
      return {};
    }

    for (const std::string_view name : {"then_branch", "else_branch", "body"}) {
      const auto nested = attributes.extract(name);
      if (!nested) continue;
      const Message body = nested.mapped().message(attribute_field::kGraph);
      node.graphs.push_back(read_graph(body, names, op));
      if (op == "Loop") give_declared_ranks(body, node.graphs.back());
    }
    if (op == "ConstantOfShape" && attributes.contains("value"))
      node.inputs.push_back(add_constant(
          "", tensors_.read(attributes.extract("value").mapped().message(attribute_field::kTensor))));
    take_attributes(node, attributes, names);
    node.metadata = metadata_in(source.messages(node_field::kMetadata));
    if (const std::string_view doc = source.text(node_field::kDoc); !doc.empty())
      node.metadata["doc_string"] = doc;
    for (const std::string_view name : source.texts(node_field::kOutputs))
      node.outputs.push_back(name.empty() ? kAbsent : new_value());
    const auto trim = [](std::vector<ValueId>& ids, int64_t most) {
      while (std::ssize(ids) > most && ids.back() == kAbsent) ids.pop_back();
    };
    trim(node.inputs, 0);
    trim(node.outputs, definition->outputs);
    node.definition = definition;
    node.op = definition->name;
    return node.outputs;
  }

  void take_attributes(graph::Node& node, const Attributes& attributes, const Names& names) {
    for (const auto& [name, attribute] : attributes)
      node.attributes[std::string(name)] = read_attribute(attribute);
    upgrade(node, node.op, names.opset, [&](Tensor tensor) { return add_constant("", std::move(tensor)); });
  }

  ValueIds rewritten(const Rewrite& rewrite, graph::Node& node, const Attributes& attributes,
                     const Names& names, Graph& into) {
    take_attributes(node, attributes, names);
    graph::check_attributes(node, rewrite.attributes);
    Rewriter make(rewrites_, node, into);
    return rewrite.apply(make);
  }

  // A Loop passes its counter and its condition as scalars, but a body may declare either with shape [1].
  void give_declared_ranks(Message source, Graph& body) {
    const std::vector<Message> ports = true_inputs(source);
    for (size_t k = 0; k < std::min<size_t>(ports.size(), 2); ++k) {
      const Port port = read_port(ports[k]);
      if (!port.shape || port.shape->empty()) continue;
      const Shape ones(port.shape->size(), 1);
      graph::Node reshape;
      reshape.definition = ops::find_op("Reshape");
      reshape.op = reshape.definition->name;
      reshape.outputs = {std::exchange(body.inputs[k], new_value())};
      reshape.inputs = {body.inputs[k],
                        add_constant("", Tensor::borrow(ones.data(), {std::ssize(ones)}).clone())};
      body.nodes.insert(body.nodes.begin(), std::move(reshape));
    }
  }

  Attributes attributes_of(Message node, const Names& names) {
    Attributes attributes;
    for (const Message attribute : node.messages(node_field::kAttributes)) {
      const std::string_view name = attribute.text(attribute_field::kName);
      const std::string_view reference = attribute.text(attribute_field::kReference);
      if (name.starts_with("__")) continue;  // a note that a tool has left, as ONNX allows
      if (reference.empty()) {
        attributes[name] = attribute;
      } else if (names.arguments != nullptr && names.arguments->contains(reference)) {
        tensors_.charge(std::ssize((attributes[name] = names.arguments->at(reference)).bytes));
      }
    }
    return attributes;
  }

  // Inlines a call of a function, and returns its outputs.
  std::vector<ValueId> call(Message function, const std::vector<ValueId>& inputs, Attributes& arguments,
                            const Names& caller, Graph& into) {
    tensors_.charge(std::ssize(function.bytes));
    for (const Message fallback : function.messages(function_field::kDefaults))
      arguments.emplace(fallback.text(attribute_field::kName), fallback);
    Names names{nullptr, &arguments, opset_in(function.messages(function_field::kOpsets), caller.opset),
                caller.depth + 1};
    const std::vector<std::string_view> parameters = function.texts(function_field::kInputs);
    for (size_t i = 0; i < parameters.size(); ++i)
      names.values[parameters[i]] = i < inputs.size() ? inputs[i] : kAbsent;
    read_nodes(function.messages(function_field::kNodes), names, into);
    std::vector<ValueId> outputs;
    for (const std::string_view name : function.texts(function_field::kOutputs))
      outputs.push_back(names.find(name));
    return outputs;
  }

  TensorReader tensors_;
  std::span<const std::string> weights_as_inputs_;
  RewriteState rewrites_{network};
  std::map<std::array<std::string_view, 3>, Message> functions_;
  std::set<std::string> unsupported_;
  int64_t nodes_ = 0;
};

}  // namespace

graph::Network import_model(const Storage& bytes, const std::optional<std::filesystem::path>& path,
                            const ModelOptions& options) {
  const std::shared_ptr<std::byte> held = bytes.hold();
  const Message model{{reinterpret_cast<const char*>(held.get()), static_cast<size_t>(bytes.nbytes())}};
  // Every ONNX writer starts with field 1, the IR version.
  if (!model.bytes.starts_with('\x08'))
    fail_as_other_format(bytes, "model", "it is neither ONNX nor .rondel");
  if (!model.has(model_field::kGraph)) fail("the ONNX file has no graph");
  graph::Network network = std::move(Importer(model, path, options).network);
  graph::put_inputs_first(network);
  graph::validate(network);
  graph::simplify(network, ops::find_op);
  return network;
}

}  // namespace rondel::onnx
