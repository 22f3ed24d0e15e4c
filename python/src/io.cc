// Files, for rondel/_files.py.
#include "rondel/io.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"

namespace rondel::python {
namespace {

using Path = std::filesystem::path;

auto as_tuple(TensorFile file) { return std::tuple(std::move(file.tensors), std::move(file.metadata)); }

// The mode, the arguments of PyTorch's class, and the weights by that class's names.
auto read_layer(const NamedTensors& tensors, std::string_view prefix, std::optional<bool> relu) {
  const Rnn rnn = rnn_from_state_dict(tensors, prefix, {relu});
  const RnnConfig& config = rnn.config();
  NamedTensors weights;
  auto weight = rnn.weights().begin();
  for (const RnnWeightInfo& info : weight_infos(config)) weights[info.name] = *weight++;
  nb::dict arguments;
  arguments["input_size"] = config.input_size;
  arguments["hidden_size"] = config.hidden_size;
  arguments["num_layers"] = config.num_layers;
  arguments["bias"] = config.bias;
  arguments["bidirectional"] = config.bidirectional;
  arguments["layer_norm"] = config.layer_norm;
  if (config.proj_size > 0) arguments["proj_size"] = config.proj_size;
  return std::tuple(to_string(config.mode), arguments, weights);
}

}  // namespace

void bind_io(nb::module_& module) {
  module.def(
      "load_npy", [](const Path& path, bool copy) { return load_npy(path, {copy}); }, WithoutGil());
  module.def("parse_npy", parse_npy);
  module.def("save_npy", save_npy, WithoutGil());
  module.def(
      "load_safetensors",
      [](const Path& path, bool copy) { return as_tuple(load_safetensors(path, {copy})); }, WithoutGil());
  module.def("parse_safetensors", [](const Storage& bytes) { return as_tuple(parse_safetensors(bytes)); });
  module.def(
      "save_safetensors",
      [](const Path& path, NamedTensors tensors, decltype(TensorFile::metadata) metadata) {
        save_safetensors(path, {std::move(tensors), std::move(metadata)});
      },
      WithoutGil());
  module.def("read_layer", read_layer, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace rondel::python
