// Writes the .rondel format: from a network to a safetensors file's JSON and tensors.
#include <algorithm>
#include <cmath>

#include "base/checksum.h"
#include "io/json.h"
#include "io/model_file.h"

namespace rondel {
namespace {

constexpr int64_t kMostInlineBytes = 64;

template <class Items, class Write>
Json array_of(const Items& items, const Write& write) {
  Json::Array array;
  for (const auto& item : items) array.emplace_back(write(item));
  return array;
}

// Leaves out the members that are null, an empty string or an empty object, which readers take as absent.
Json object_of(Json::Object members) {
  std::erase_if(members, [](const Json::Member& member) {
    const auto* const text = member.value.as<std::string>();
    const auto* const object = member.value.as<Json::Object>();
    return member.value.as<std::monostate>() != nullptr || (text != nullptr && text->empty()) ||
           (object != nullptr && object->empty());
  });
  return members;
}

// Returns `value` if `is_present`, and otherwise null, which object_of leaves out.
Json only_if(bool is_present, Json value) { return is_present ? std::move(value) : Json(); }

Json precision_name(std::optional<Precision> precision) {
  return precision ? Json(to_string(*precision)) : Json();
}

// The interval of addresses from a tensor's lowest byte to its highest.
Interval extent_of(const Tensor& tensor) {
  const int64_t size = item_size(tensor.dtype());
  const auto first = reinterpret_cast<intptr_t>(tensor.raw_data());
  Interval extent{first, first + size};
  const Shape strides = tensor.strides();
  for (size_t axis = 0; axis < strides.size(); ++axis)
    (strides[axis] < 0 ? extent.begin : extent.end) += strides[axis] * (tensor.shape()[axis] - 1) * size;
  return extent;
}

// Whether the tensor's extent includes bytes that are not its values, as with one column of a matrix.
bool has_gaps(const Tensor& tensor) {
  std::multimap<int64_t, int64_t> sizes;  // by stride
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis)
    sizes.emplace(std::abs(tensor.strides()[axis]), tensor.shape()[axis]);
  int64_t covered = 1;
  for (const auto& [stride, size] : sizes) {
    if (size > 1 && stride > covered) return true;
    covered += stride * (size - 1);
  }
  return false;
}

class Writer {
 public:
  Writer(const graph::Network& network, const SaveOptions& options) : options_(options) {
    std::vector<const Tensor*> large;
    for (const auto& [id, constant] : network.constants) large.push_back(&constant.tensor);
    for (const auto& [name, tensor] : network.streaming.fixed) large.push_back(&tensor);
    for (const auto& [name, tensor] : network.streaming.initial) large.push_back(&tensor);
    std::erase_if(large, [](const Tensor* tensor) { return tensor->nbytes() <= kMostInlineBytes; });
    // The values in the gaps are not the model's, and must not reach the file.
    for (const Tensor*& tensor : large) {
      if (has_gaps(*tensor)) tensor = &dense_copies_.emplace(tensor, tensor->clone()).first->second;
    }
    std::ranges::sort(
        large, {}, [](const Tensor* tensor) { return std::pair(tensor->dtype(), extent_of(*tensor).begin); });
    for (const Tensor* const tensor : large) {
      const Interval extent = extent_of(*tensor);
      if (blocks_.empty() || blocks_.back().dtype != tensor->dtype() ||
          blocks_.back().extent.end <= extent.begin)
        blocks_.push_back({tensor->dtype(), extent});
      blocks_.back().extent.end = std::max(blocks_.back().extent.end, extent.end);
      block_of_[tensor] = blocks_.size() - 1;
    }
  }

  Json write(const graph::Network& network) {
    const auto constant = [&](const auto& entry) {
      return object_of({{"value", entry.first},
                        {"name", text(entry.second.name, "the name of a weight")},
                        {"data", tensor(entry.second.tensor)}});
    };
    const auto checksum_of = [](const Tensor& each, const std::string& /*path*/) {
      return checksum(each.raw_data(), each.nbytes());
    };
    // The order matters: writing the graph collects the scopes and ranges, and writing constants the tensors.
    return object_of({{"inputs", ports(network.inputs, "inputs")},
                      {"outputs", ports(network.outputs, "outputs")},
                      {"values", network.values},
                      {"constants", array_of(network.constants, constant)},
                      {"graph", nested(network.graph, "")},
                      {"scopes", scopes_},
                      {"ranges", only_if(!ranges_.empty(), ranges_)},
                      {"metadata", metadata(network.metadata, "metadata")},
                      {"streaming", streaming(network.streaming)},
                      {"precision", precision_name(network.precision)},
                      {"checksums", named(file.tensors, "tensors", checksum_of)}});
  }

  TensorFile file;
  std::vector<std::string> problems;

 private:
  // Weights that overlap in memory, which are saved as one tensor.
  struct Block {
    DType dtype;
    Interval extent;
    std::string name = {};
  };

  void refuse(const std::string& path, std::string_view reason) {
    problems.push_back(path + " " + std::string(reason));
  }

  const std::string& text(const std::string& value, const std::string& path) {
    try {
      check_utf8(value);
    } catch (const Error&) {
      refuse(path, "is not UTF-8");
    }
    return value;
  }

  template <class T, class Write>
  Json named(const ByName<T>& items, const std::string& path, const Write& write_item) {
    Json::Object object;
    for (const auto& [name, item] : items) {
      const std::string own = path + "[" + excerpt(name) + "]";
      object.push_back({text(name, own), write_item(item, own)});
    }
    return object;
  }

  // The scope's index in the file's list of scopes, or null for no scope.
  Json scope(const std::string& name, const std::string& path) {
    if (name.empty()) return {};
    const auto [number, is_new] = scope_numbers_.emplace(name, scopes_.size());
    if (is_new) scopes_.emplace_back(text(name, path));
    return number->second;
  }

  // The profiling range's index in the file's list of ranges, or null for no range.
  Json range(const plan::RangeLabel* label, const std::string& path) {
    if (label == nullptr) return {};
    if (!range_numbers_.contains(label)) {
      ranges_.push_back(object_of({{"name", text(label->name, path)},
                                   {"color", only_if(label->color >= 0, label->color)},
                                   {"outer", range(label->outer.get(), path)}}));
      range_numbers_[label] = ranges_.size() - 1;
    }
    return range_numbers_[label];
  }

  Json metadata(Metadata entries, const std::string& path) {
    std::erase_if(entries, [&](const auto& entry) {
      return !(options_.metadata_filter ? options_.metadata_filter(entry.first)
                                        : keeps_metadata(entry.first));
    });
    return named(entries, path,
                 [&](const std::string& value, const std::string& own) { return text(value, own); });
  }

  Json tensor(const Tensor& given) {
    const Tensor& value = dense_copies_.contains(&given) ? dense_copies_.at(&given) : given;
    if (value.nbytes() <= kMostInlineBytes) {
      const Tensor dense = value.contiguous();
      std::string digits;
      for (int64_t i = 0; i < 2 * dense.nbytes(); ++i)
        digits +=
            "0123456789abcdef"[std::to_integer<int>(dense.raw_data()[i / 2] >> (i % 2 == 0 ? 4 : 0)) & 15];
      return object_of({{"dtype", to_string(value.dtype())}, {"shape", value.shape()}, {"hex", digits}});
    }
    Block& block = blocks_[block_of_.at(&value)];
    const int64_t size = item_size(value.dtype());
    const int64_t offset = reinterpret_cast<intptr_t>(value.raw_data()) - block.extent.begin;
    if (block.name.empty()) {
      block.name = "weight." + std::to_string(weights_++);
      const bool is_whole = value.is_contiguous() && value.nbytes() == block.extent.size();
      const Storage bytes =
          Storage::adopt({value.storage().hold(), value.raw_data() - offset}, block.extent.size());
      file.tensors[block.name] = {bytes, is_whole ? value.shape() : Shape{bytes.nbytes() / size},
                                  value.dtype()};
    }
    return object_of({{"dtype", to_string(value.dtype())},
                      {"shape", value.shape()},
                      {"tensor", block.name},
                      {"offset", only_if(offset != 0, offset / size)},
                      {"strides", only_if(!value.is_contiguous(), value.strides())}});
  }

  Json ports(const std::vector<Port>& list, const std::string& path) {
    return array_of(list, [&](const Port& port) {
      const std::string own = path + "[" + std::to_string(&port - list.data()) + "]";
      const auto size = [&](const SymbolicSize& each) { return any_attribute(each, own + ".shape"); };
      return object_of({{"name", text(port.name, own + ".name")},
                        {"dtype", to_string(port.dtype)},
                        {"shape", port.shape ? array_of(*port.shape, size) : Json()}});
    });
  }

  Json attribute(int64_t value, const std::string& /*path*/) { return value; }
  Json attribute(const std::string& value, const std::string& path) { return text(value, path); }
  // A double is written with a point or an exponent, which is how the reader tells it from an integer.
  Json attribute(double value, const std::string& path) {
    if (!std::isfinite(value)) refuse(path, "is not finite");
    return value;
  }
  template <class T>
  Json attribute(const std::vector<T>& values, const std::string& path) {
    return array_of(values, [&](const T& value) { return attribute(value, path); });
  }
  template <class Variant>
  Json any_attribute(const Variant& value, const std::string& path) {
    return std::visit([&](const auto& held) { return attribute(held, path); }, value);
  }

  Json nested(const graph::Graph& source, const std::string& prefix) {
    const auto write_attribute = [&](const graph::Attribute& value, const std::string& path) {
      return any_attribute(value, path);
    };
    const auto write_node = [&](const graph::Node& node) {
      const std::string path = prefix + "nodes[" + std::to_string(&node - source.nodes.data()) + "]";
      if (options_.op_filter && !options_.op_filter(node.op))
        refuse(path + ".op", "is " + std::string(node.op) + ", which the op filter refuses");
      const auto write_graph = [&](const graph::Graph& each) {
        return nested(each, path + ".graphs[" + std::to_string(&each - node.graphs.data()) + "].");
      };
      return object_of({{"op", node.op},
                        {"name", text(node.name, path + ".name")},
                        {"scope", scope(node.scope, path + ".scope")},
                        {"range", range(node.range.get(), path + ".range")},
                        {"inputs", node.inputs},
                        {"outputs", node.outputs},
                        {"attributes", named(node.attributes, path + ".attributes", write_attribute)},
                        {"graphs", only_if(!node.graphs.empty(), array_of(node.graphs, write_graph))},
                        {"metadata", metadata(node.metadata, path + ".metadata")},
                        {"precision", precision_name(node.precision)}});
    };
    return object_of({{"inputs", source.inputs},
                      {"outputs", source.outputs},
                      {"nodes", array_of(source.nodes, write_node)}});
  }

  Json streaming(const Streaming& how) {
    const auto as_attribute = [&](const auto& value, const std::string& path) {
      return attribute(value, path);
    };
    const auto as_tensor = [&](const Tensor& value, const std::string& /*path*/) { return tensor(value); };
    const Framing framing = how.framing.value_or(Framing());
    return object_of({{"state", named(how.state, "state", as_attribute)},
                      {"fixed", named(how.fixed, "fixed", as_tensor)},
                      {"shapes", named(how.shapes, "shapes", as_attribute)},
                      {"batch_axes", named(how.batch_axes, "batch_axes", as_attribute)},
                      {"time", named(how.time, "time", as_attribute)},
                      {"initial", named(how.initial, "initial", as_tensor)},
                      {"independent", only_if(how.independent, 1)},
                      {"framing", only_if(how.framing.has_value(), object_of({{"rate", framing.rate},
                                                                              {"window", framing.window},
                                                                              {"hop", framing.hop},
                                                                              {"context", framing.context},
                                                                              {"stft", framing.stft}}))}});
  }

  const SaveOptions& options_;
  std::map<const Tensor*, Tensor> dense_copies_;
  std::vector<Block> blocks_;
  std::map<const Tensor*, size_t> block_of_;
  int weights_ = 0;
  Json::Array scopes_;
  std::map<std::string, size_t> scope_numbers_;
  Json::Array ranges_;
  std::map<const plan::RangeLabel*, size_t> range_numbers_;
};

}  // namespace

bool keeps_metadata(std::string_view key) {
  constexpr std::string_view dropped[] = {
      "doc_string",  "stack",           "stack_trace",         "traceback",      "source_path",
      "source_file", "source_fn_stack", "fwd_source_fn_stack", "nn_module_stack"};
  return std::ranges::count(dropped, key.substr(key.rfind('.') + 1)) == 0;
}

std::string packed_prefix() {
  return std::string("packed.").append(isa()).append(".").append(version()).append(".");
}

TensorFile model_file(const graph::Network& network, const NamedTensors& packed, const SaveOptions& options) {
  Writer writer(network, options);
  for (const auto& [key, tensor] : packed) writer.file.tensors[packed_prefix() + key] = tensor;
  const Json tree = writer.write(network);
  constexpr size_t most_shown = 20;
  std::string problems;
  for (size_t i = 0; i < std::min(writer.problems.size(), most_shown); ++i)
    problems.append(i == 0 ? "" : "; ").append(writer.problems[i]);
  if (!problems.empty())
    fail("the model cannot be saved: ", problems, writer.problems.size() > most_shown ? "; and more" : "");
  const std::string model = json_text(tree);
  parse_json(model);  // so that nothing is saved that is past the reader's limits
  writer.file.tensors["model"] = {piece_of(model), {std::ssize(model)}, DType::uint8};
  writer.file.metadata = {
      {"format", "rondel"},
      {"version", network.streaming.time.empty() && network.streaming.initial.empty() ? "1" : "2"},
      {"checksum", checksum(model.data(), std::ssize(model))}};
  return std::move(writer.file);
}

}  // namespace rondel
