#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/checksum.h"
#include "io/json.h"
#include "io/model_file.h"

namespace rondel {
namespace {

constexpr int64_t kMostInlineBytes = 64;

template <class Items, class Write>
std::string joined(char open, const Items& items, const Write& write) {
  std::string text(1, open);
  for (const auto& item : items) {
    const std::string& written = write(item);
    if (!written.empty()) text.append(text.size() > 1 ? "," : "").append(written);
  }
  return text + (open == '[' ? ']' : '}');
}

// Members whose value is empty are left out.
std::string object(std::initializer_list<std::pair<const char*, std::string>> members) {
  return joined('{', members, [](const auto& member) {
    const std::string& value = member.second;
    return value.empty() || value == "{}" || value == "\"\""
               ? ""
               : std::string(1, '"').append(member.first).append("\":").append(value);
  });
}

std::string numbers(const std::vector<int64_t>& values) {
  return joined('[', values, [](int64_t value) { return std::to_string(value); });
}

std::string precision_text(std::optional<Precision> precision) {
  return precision ? json_string(to_string(*precision)) : "";
}

// The bytes that a tensor reaches.
Range extent_of(const Tensor& tensor) {
  const int64_t size = item_size(tensor.dtype());
  const auto first = reinterpret_cast<intptr_t>(tensor.raw_data());
  Range extent{first, first + size};
  const Shape strides = tensor.strides();
  for (size_t axis = 0; axis < strides.size(); ++axis)
    (strides[axis] < 0 ? extent.begin : extent.end) += strides[axis] * (tensor.shape()[axis] - 1) * size;
  return extent;
}

class Writer {
 public:
  Writer(const graph::Network& network, const SaveOptions& options) : options_(options) {
    std::vector<const Tensor*> large;
    for (const auto& [id, constant] : network.constants) large.push_back(&constant.tensor);
    for (const auto& [name, tensor] : network.streaming.fixed) large.push_back(&tensor);
    std::erase_if(large, [](const Tensor* tensor) { return tensor->nbytes() <= kMostInlineBytes; });
    std::ranges::sort(
        large, {}, [](const Tensor* tensor) { return std::pair(tensor->dtype(), extent_of(*tensor).begin); });
    for (const Tensor* const tensor : large) {
      const Range extent = extent_of(*tensor);
      if (blocks_.empty() || blocks_.back().dtype != tensor->dtype() ||
          blocks_.back().extent.end <= extent.begin)
        blocks_.push_back({tensor->dtype(), extent});
      blocks_.back().extent.end = std::max(blocks_.back().extent.end, extent.end);
      block_of_[tensor] = blocks_.size() - 1;
    }
  }

  std::string write(const graph::Network& network) {
    return object({{"inputs", ports(network.inputs, "inputs")},
                   {"outputs", ports(network.outputs, "outputs")},
                   {"values", std::to_string(network.values)},
                   {"constants", joined('[', network.constants,
                                        [&](const auto& entry) {
                                          return object(
                                              {{"value", std::to_string(entry.first)},
                                               {"name", text(entry.second.name, "the name of a weight")},
                                               {"data", tensor(entry.second.tensor)}});
                                        })},
                   {"graph", nested(network.graph, "")},
                   {"scopes", joined('[', scopes_, std::identity())},
                   {"ranges", ranges_.empty() ? "" : joined('[', ranges_, std::identity())},
                   {"metadata", metadata(network.metadata, "metadata")},
                   {"streaming", streaming(network.streaming)},
                   {"precision", precision_text(network.precision)},
                   {"checksums", named(file.tensors, "tensors", [](const Tensor& each, const std::string&) {
                      return json_string(checksum(each.raw_data(), each.nbytes()));
                    })}});
  }

  TensorFile file;
  std::vector<std::string> problems;

 private:
  // Weights that overlap in memory.
  struct Block {
    DType dtype;
    Range extent;
    std::string name = {};
  };

  std::string refuse(const std::string& path, std::string_view reason) {
    problems.push_back(path + " " + std::string(reason));
    return "null";
  }

  std::string text(std::string_view value, const std::string& path) {
    try {
      return json_string(value);
    } catch (const Error&) {
      return refuse(path, "is not UTF-8");
    }
  }

  template <class T, class Write>
  std::string named(const ByName<T>& items, const std::string& path, const Write& write_item) {
    return joined('{', items, [&](const auto& item) {
      const std::string own = path + "[" + excerpt(item.first) + "]";
      const std::string value = write_item(item.second, own);
      return text(item.first, own) + ":" + value;
    });
  }

  std::string scope(const std::string& name, const std::string& path) {
    const auto [number, is_new] = scope_numbers_.emplace(name, scopes_.size());
    if (is_new) scopes_.push_back(text(name, path));
    return std::to_string(number->second);
  }

  std::string range(const plan::RangeLabel* label, const std::string& path) {
    if (label == nullptr) return "";
    if (!range_numbers_.contains(label)) {
      ranges_.push_back(object({{"name", text(label->name, path)},
                                {"color", label->color < 0 ? "" : std::to_string(label->color)},
                                {"outer", range(label->outer.get(), path)}}));
      range_numbers_[label] = ranges_.size() - 1;
    }
    return std::to_string(range_numbers_[label]);
  }

  std::string metadata(Metadata entries, const std::string& path) {
    std::erase_if(entries, [&](const auto& entry) {
      return !(options_.metadata_filter ? options_.metadata_filter(entry.first)
                                        : keeps_metadata(entry.first));
    });
    return named(entries, path,
                 [&](const std::string& value, const std::string& own) { return text(value, own); });
  }

  std::string tensor(const Tensor& value) {
    const std::string dtype = json_string(to_string(value.dtype()));
    if (value.nbytes() <= kMostInlineBytes) {
      const Tensor dense = value.contiguous();
      std::string digits;
      for (int64_t i = 0; i < 2 * dense.nbytes(); ++i)
        digits +=
            "0123456789abcdef"[std::to_integer<int>(dense.raw_data()[i / 2] >> (i % 2 == 0 ? 4 : 0)) & 15];
      return object({{"dtype", dtype}, {"shape", numbers(value.shape())}, {"hex", json_string(digits)}});
    }
    Block& block = blocks_[block_of_.at(&value)];
    const int64_t size = item_size(value.dtype());
    const int64_t offset = reinterpret_cast<intptr_t>(value.raw_data()) - block.extent.begin;
    if (block.name.empty()) {
      block.name = "weight." + std::to_string(weights_++);
      const bool is_whole = value.is_contiguous() && value.nbytes() == block.extent.size();
      file.tensors[block.name] =
          Tensor::borrow(value.raw_data() - offset,
                         is_whole ? value.shape() : Shape{block.extent.size() / size}, value.dtype());
    }
    return object({{"dtype", dtype},
                   {"shape", numbers(value.shape())},
                   {"tensor", json_string(block.name)},
                   {"offset", offset == 0 ? "" : std::to_string(offset / size)},
                   {"strides", value.is_contiguous() ? "" : numbers(value.strides())}});
  }

  std::string ports(const std::vector<Port>& list, const std::string& path) {
    return joined('[', list, [&](const Port& port) {
      const std::string own = path + "[" + std::to_string(&port - list.data()) + "]";
      const auto size = [&](const SymbolicSize& each) {
        return each.index() == 0 ? std::to_string(std::get<0>(each))
                                 : text(std::get<1>(each), own + ".shape");
      };
      return object({{"name", text(port.name, own + ".name")},
                     {"dtype", json_string(to_string(port.dtype))},
                     {"shape", port.shape ? joined('[', *port.shape, size) : ""}});
    });
  }

  std::string attribute(int64_t value, const std::string& /*path*/) { return std::to_string(value); }
  std::string attribute(const std::string& value, const std::string& path) { return text(value, path); }
  // Always with an exponent, which tells it from an integer.
  std::string attribute(double value, const std::string& path) {
    char digits[32];
    return std::isfinite(value)
               ? std::string(
                     digits,
                     std::to_chars(digits, std::end(digits), value, std::chars_format::scientific).ptr)
               : refuse(path, "is not finite");
  }
  template <class T>
  std::string attribute(const std::vector<T>& values, const std::string& path) {
    return joined('[', values, [&](const T& value) { return attribute(value, path); });
  }

  std::string nested(const graph::Graph& source, const std::string& prefix) {
    const auto write_node = [&](const graph::Node& node) {
      const std::string path = prefix + "nodes[" + std::to_string(&node - source.nodes.data()) + "]";
      if (options_.op_filter && !options_.op_filter(node.op))
        refuse(path + ".op", "is " + std::string(node.op) + ", which the op filter refuses");
      const auto write_graph = [&](const graph::Graph& each) {
        return nested(each, path + ".graphs[" + std::to_string(&each - node.graphs.data()) + "].");
      };
      return object({{"op", json_string(node.op)},
                     {"name", text(node.name, path + ".name")},
                     {"scope", node.scope.empty() ? "" : scope(node.scope, path + ".scope")},
                     {"range", range(node.range.get(), path + ".range")},
                     {"inputs", numbers(node.inputs)},
                     {"outputs", numbers(node.outputs)},
                     {"attributes", named(node.attributes, path + ".attributes",
                                          [&](const graph::Attribute& value, const std::string& own) {
                                            return std::visit(
                                                [&](const auto& held) { return attribute(held, own); },
                                                value);
                                          })},
                     {"graphs", node.graphs.empty() ? "" : joined('[', node.graphs, write_graph)},
                     {"metadata", metadata(node.metadata, path + ".metadata")},
                     {"precision", precision_text(node.precision)}});
    };
    return object({{"inputs", numbers(source.inputs)},
                   {"outputs", numbers(source.outputs)},
                   {"nodes", joined('[', source.nodes, write_node)}});
  }

  std::string streaming(const Streaming& how) {
    const auto as_attribute = [&](const auto& value, const std::string& path) {
      return attribute(value, path);
    };
    const Framing framing = how.framing.value_or(Framing());
    return object({{"state", named(how.state, "state", as_attribute)},
                   {"fixed", named(how.fixed, "fixed",
                                   [&](const Tensor& value, const std::string&) { return tensor(value); })},
                   {"shapes", named(how.shapes, "shapes", as_attribute)},
                   {"batch_axes", named(how.batch_axes, "batch_axes", as_attribute)},
                   {"framing", !how.framing ? ""
                                            : object({{"rate", std::to_string(framing.rate)},
                                                      {"window", std::to_string(framing.window)},
                                                      {"hop", std::to_string(framing.hop)},
                                                      {"context", std::to_string(framing.context)},
                                                      {"stft", json_string(framing.stft)}})}});
  }

  const SaveOptions& options_;
  std::vector<Block> blocks_;
  std::map<const Tensor*, size_t> block_of_;
  int weights_ = 0;
  std::vector<std::string> scopes_;  // as JSON
  std::map<std::string, size_t> scope_numbers_;
  std::vector<std::string> ranges_;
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
  const std::string model = writer.write(network);
  constexpr size_t most_shown = 20;
  std::string problems;
  for (size_t i = 0; i < std::min(writer.problems.size(), most_shown); ++i)
    problems.append(i == 0 ? "" : "; ").append(writer.problems[i]);
  if (!problems.empty())
    fail("the model cannot be saved: ", problems, writer.problems.size() > most_shown ? "; and more" : "");
  parse_json(model);  // so that nothing is saved that is past the reader's limits
  writer.file.tensors["model"] = {piece_of(model), {std::ssize(model)}, DType::uint8};
  writer.file.metadata = {{"format", "rondel"},
                          {"version", std::to_string(kModelFormatVersion)},
                          {"checksum", checksum(model.data(), std::ssize(model))}};
  return std::move(writer.file);
}

}  // namespace rondel
