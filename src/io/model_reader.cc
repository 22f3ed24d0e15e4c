// Reads the .rondel format: from a safetensors file's JSON and tensors to a validated network.
#include <charconv>

#include "base/checksum.h"
#include "io/json_field.h"
#include "io/model_file.h"
#include "ops/table.h"

namespace rondel {
namespace {

DType read_dtype(Field field) {
  const DType dtype = parse_dtype(field.text());
  if (!graph::is_supported(dtype)) fail("graphs do not have the dtype ", to_string(dtype));
  return dtype;
}

std::optional<Precision> read_precision(Field field) {
  return field ? std::optional(parse_precision(field.text())) : std::nullopt;
}

Tensor read_tensor(Field field, const TensorFile& file) {
  const Tensor layout = Tensor::empty(field["shape"].integers(), read_dtype(field["dtype"]), kMeta);
  if (!field["tensor"]) {
    const std::string digits = field["hex"].text();
    if (std::ssize(digits) / 2 != layout.nbytes())
      fail("a constant has ", digits.size(), " digits for ", layout.nbytes(), " bytes");
    Tensor tensor = Tensor::empty(layout.shape(), layout.dtype());
    auto* const bytes = reinterpret_cast<uint8_t*>(tensor.raw_data());
    for (int64_t i = 0; i < layout.nbytes(); ++i) {
      if (std::from_chars(&digits[2 * i], &digits[2 * i + 2], bytes[i], 16).ptr != &digits[2 * i + 2])
        fail(excerpt(digits), " is not hexadecimal");
    }
    return tensor;
  }
  const auto block = file.tensors.find(field["tensor"].text());
  if (block == file.tensors.end() || block->second.dtype() != layout.dtype())
    fail("tensor ", excerpt(field["tensor"].text()), " is missing, or not ", to_string(layout.dtype()));
  return {block->second.storage(), layout.shape(), layout.dtype(),
          field["strides"] ? field["strides"].integers() : layout.strides(),
          field["offset"] ? field["offset"].integer() : 0};
}

Port read_port(Field field) {
  Port port{field["name"].text(), read_dtype(field["dtype"])};
  const auto read_size = [](Field size) {
    if (size.json->as<std::string>() == nullptr && size.integer() < 0)
      fail("a port has the size ", size.integer());
    return size.json->as<std::string>() != nullptr ? SymbolicSize(size.text()) : size.integer();
  };
  if (field["shape"]) port.shape = field["shape"].list(read_size);
  return port;
}

graph::Attribute read_attribute(Field field) {
  const auto* const items = field.json->as<Json::Array>();
  const Json& sample = items == nullptr || items->empty() ? *field.json : items->front();
  const auto one_or_list = [&](auto read) -> graph::Attribute {
    return items == nullptr ? graph::Attribute(std::invoke(read, field)) : field.list(read);
  };
  if (sample.as<double>() != nullptr) return one_or_list(&Field::real);
  if (sample.as<std::string>() != nullptr) return one_or_list(&Field::text);
  return one_or_list(&Field::integer);
}

using Labels = std::vector<std::shared_ptr<const plan::RangeLabel>>;

Labels::value_type label_at(Field place, const Labels& labels) {
  if (!place) return nullptr;
  if (place.integer() < 0 || place.integer() >= std::ssize(labels))
    fail("range ", place.integer(), " is used before it is listed");
  return labels[place.integer()];
}

Labels read_labels(Field field) {
  Labels labels;
  for (const Field each : field.items()) {
    const auto color = static_cast<int>(each["color"] ? each["color"].integer() % 10 : -1);
    labels.push_back(plan::make_label(each["name"].text(), color, label_at(each["outer"], labels)));
  }
  return labels;
}

// The limit on JSON's depth bounds this recursion.
graph::Graph read_graph(Field field, const std::vector<std::string>& scopes, const Labels& labels) {
  const auto read_node = [&](Field source) {
    constexpr size_t longest_scope = 4096;  // every node gets a copy
    const int64_t scope = source["scope"] ? source["scope"].integer() : -1;
    if (scope < -1 || scope >= std::ssize(scopes))
      fail("a node has scope ", scope, ", and there are ", scopes.size());
    const graph::Op* const op = ops::find_op(source["op"].text());
    if (op == nullptr)
      fail("the model has the op ", excerpt(source["op"].text()),
           ", which this release of Rondel does not know");
    return graph::Node{
        {op->name, source["name"].text(), scope < 0 ? "" : scopes[scope].substr(0, longest_scope),
         label_at(source["range"], labels)},
        op,
        source["inputs"].integers(),
        source["outputs"].integers(),
        source["attributes"].named(read_attribute),
        source["graphs"].list([&](Field nested) { return read_graph(nested, scopes, labels); }),
        source["metadata"].named(&Field::text),
        read_precision(source["precision"])};
  };
  return {field["inputs"].integers(), field["outputs"].integers(), field["nodes"].list(read_node)};
}

Streaming read_streaming(Field field, const TensorFile& file) {
  Streaming streaming{field["state"].named(&Field::text),
                      field["fixed"].named([&](Field each) { return read_tensor(each, file); }),
                      field["shapes"].named(&Field::integers), field["batch_axes"].named(&Field::integer)};
  if (const Field framing = field["framing"])
    streaming.framing = {framing["window"].integer(), framing["hop"].integer(), framing["context"].integer(),
                         framing["rate"].integer(), framing["stft"].text()};
  streaming.independent = field["independent"] && field["independent"].integer() != 0;
  streaming.time = field["time"].named(&Field::integer);
  streaming.initial = field["initial"].named([&](Field each) { return read_tensor(each, file); });
  return streaming;
}

}  // namespace

graph::Network read_model_file(const TensorFile& file, bool verify, plan::WeightCache& packed) {
  const auto entry = [&](const char* key) {
    return file.metadata.contains(key) ? std::string_view(file.metadata.at(key)) : "";
  };
  if (entry("format") != "rondel") fail("not a model file: it is safetensors, with weights and no graph");
  if (entry("version") != "1" && entry("version") != std::to_string(kModelFormatVersion))
    fail("the file has format version ", excerpt(entry("version")),
         ", and this release of Rondel reads versions up to ", kModelFormatVersion);
  if (!file.tensors.contains("model")) fail("tensor \"model\" is missing");
  const Storage& bytes = file.tensors.at("model").storage();
  const std::string text = copy_text(bytes, 0, bytes.nbytes(), "");
  if (verify && checksum(text.data(), std::ssize(text)) != entry("checksum"))
    fail("the graph is damaged: its checksum is wrong");
  const Json json = parse_json(text);
  const Field model{&json, "model"};

  const std::string prefix = packed_prefix();
  const Metadata checksums = model["checksums"].named(&Field::text);
  for (const auto& [name, sum] : checksums) {
    const auto tensor = file.tensors.find(name);
    if (tensor == file.tensors.end()) fail("tensor ", excerpt(name), " is missing");
    if (verify && checksum(tensor->second.raw_data(), tensor->second.nbytes()) != sum) {
      std::string weight;
      for (const Field constant : model["constants"].items()) {
        if (weight.empty() && constant["data"]["tensor"].text() == name)
          weight = ", which holds " + excerpt(constant["name"].text()) + ",";
      }
      fail("tensor ", excerpt(name), weight, " is damaged: its checksum is wrong");
    }
    if (name.starts_with(prefix) && tensor->second.dtype() == DType::float32)
      packed.loaded[name.substr(prefix.size())] = tensor->second;
  }
  if (checksums.size() + 1 != file.tensors.size())
    fail("the file has ", file.tensors.size() - 1, " weights, and checksums for ", checksums.size());

  graph::Network network{
      read_graph(model["graph"], model["scopes"].list(&Field::text), read_labels(model["ranges"])),
      model["inputs"].list(read_port),
      model["outputs"].list(read_port),
      {},
      model["values"].integer(),
      model["metadata"].named(&Field::text),
      read_streaming(model["streaming"], file),
      read_precision(model["precision"])};
  for (const Field constant : model["constants"].items()) {
    if (!network.constants
             .emplace(constant["value"].integer(),
                      graph::Constant{constant["name"].text(), read_tensor(constant["data"], file)})
             .second)
      fail("value ", constant["value"].integer(), " is made twice");
  }
  graph::validate(network);
  return network;
}

}  // namespace rondel
