#include "io/amps/import.h"

#include <cmath>

#include "graph/passes.h"
#include "io/amps/common.h"
#include "io/files.h"
#include "ops/table.h"

namespace rondel::amps {
namespace {

constexpr int64_t kMostSize = 1 << 20;

void add_numbers(Field field, Shape& shape, size_t axis, std::vector<float>& numbers) {
  if (axis == shape.size()) {
    if (!(std::abs(field.number()) <= std::numeric_limits<float>::max()))
      fail("the model's ", excerpt(field.key), " has a number that is too large for float32");
    return numbers.push_back(static_cast<float>(field.number()));
  }
  const Json::Array& items = field.as<Json::Array>("a list");
  if (shape[axis] == -1) shape[axis] = std::ssize(items);
  if (shape[axis] != std::ssize(items))
    fail("the model's ", excerpt(field.key), " has ", items.size(), " items along axis ", axis, ", expected ",
         shape[axis]);
  for (const Json& item : items) add_numbers({&item, field.key}, shape, axis + 1, numbers);
}

}  // namespace

int64_t size_in(Field field) {
  if (field.integer() < 1 || field.integer() > kMostSize)
    fail("the model's ", excerpt(field.key), " is ", field.integer(), ", expected 1 to ", kMostSize);
  return field.integer();
}

Tensor tensor_in(Field field, const Shape& shape) {
  Shape found = shape;
  std::vector<float> numbers;
  add_numbers(field, found, 0, numbers);
  return Tensor::borrow(numbers.data(), found).clone();
}

ValueId part_of(NetworkBuilder& make, ValueId x, int64_t axis, int64_t begin, int64_t end) {
  return make("Slice", {x, make.integers({begin}), make.integers({end}), make.integers({axis})});
}

ValueId causal_conv(NetworkBuilder& make, ValueId x, const Tensor& weights, ValueId bias, int64_t dilation,
                    int64_t groups) {
  return make("Conv", {x, make.constant(weights, make.origin.name + ".weight"), bias},
              {{"dilations", Shape{dilation}},
               {"pads", Shape{(weights.shape()[2] - 1) * dilation, 0}},
               {"group", groups}});
}

ValueId recurrent_layer(NetworkBuilder& make, const char* mode, int64_t hidden_size, ValueId x,
                        const std::vector<ValueId>& weights, ValueId h, ValueId c) {
  std::vector<ValueId> inputs{x, h, c, graph::kAbsent, graph::kAbsent, graph::kAbsent};
  inputs.insert(inputs.end(), weights.begin(), weights.end());
  return make("rondel.Recurrent", inputs,
              {{"mode", mode}, {"hidden_size", hidden_size}, {"bias", int64_t{weights.size() > 2}}});
}

void set_rate(NetworkBuilder& make, double rate) {
  if (!(rate >= 1 && rate <= kMostSize)) fail("the sample rate is ", rate, ", expected 1 to ", kMostSize);
  make.network.streaming.framing = Framing{.rate = std::llround(rate)};
}

bool is_json(const Storage& bytes) {
  const std::string start = copy_text(bytes, 0, std::min<int64_t>(bytes.nbytes(), 64), "");
  // Past a byte-order mark and white space. A safetensors file starts with a length, which has zeros.
  const size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  return first != std::string::npos && start[first] == '{' && start.find('\0') == std::string::npos;
}

graph::Network import_model(const Storage& bytes) {
  const Json json = parse_json(copy_text(bytes, 0, bytes.nbytes(), ""));
  const Field file{&json, "file"};
  const auto read = [&] {
    if (file["architecture"]) return read_nam;
    if (file["in_shape"]) return read_rtneural;
    if (file["model_data"]) return read_guitarml;
    if (file["variables"]) fail("it is a WaveNet from PedalNetRT, which Rondel does not read");
    fail("it is JSON, and not a model of Neural Amp Modeler, RTNeural or GuitarML: it has none of the keys ",
         "\"architecture\", \"in_shape\" and \"model_data\"");
  }();
  NetworkBuilder make;
  make.output("output", read(make, file));
  graph::Network& network = make.network;
  network.streaming.time["input"] = 0;
  graph::put_inputs_first(network);
  graph::validate(network);
  graph::simplify(network, ops::find_op);
  return std::move(network);
}

}  // namespace rondel::amps
