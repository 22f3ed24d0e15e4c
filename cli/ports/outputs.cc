#include "ports/outputs.h"

#include <algorithm>
#include <iostream>

#include "ports/inputs.h"
#include "rondel/cast.h"
#include "rondel/internal/file_bytes.h"
#include "support/escape.h"
#include "support/files.h"
#include "support/json.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

std::string time_text(const Results& results, int64_t frame) {
  return joined(std::setprecision(10), static_cast<double>(frame) * results.frame_seconds);
}

// The rows and the columns that a tensor takes up in CSV. A tensor with fewer than two axes is one column,
// unless its first axis is the frames.
std::pair<int64_t, int64_t> csv_layout(const Tensor& tensor, bool by_frame) {
  const std::span<const int64_t> shape = tensor.shape();
  if (by_frame) return {shape[0], TensorView{.shape = shape.subspan(1)}.numel()};
  if (shape.size() < 2) return {tensor.numel(), 1};
  return {TensorView{.shape = shape.first(shape.size() - 1)}.numel(), shape.back()};
}

// By frame, a row has all the values of every output. Otherwise it has the last axis of the one output.
std::string as_csv(const Results& results) {
  const int64_t rows = csv_layout(results.tensors[0], results.by_frame).first;
  std::string text;
  if (results.by_frame) text = results.frame_seconds > 0 ? "time," : "frame,";
  std::vector<std::pair<Numbers, int64_t>> columns;
  for (const Tensor& tensor : results.tensors) {
    const std::string& name = results.ports[columns.size()].name;
    const int64_t width = csv_layout(tensor, results.by_frame).second;
    for (int64_t i = 0; i < width; ++i)
      text.append(csv_text(width == 1 ? name : joined(name, '[', i, ']'))).append(",");
    columns.emplace_back(Numbers(tensor), width);
  }
  if (text.empty()) return text;
  text.back() = '\n';
  for (int64_t row = 0; row < rows; ++row) {
    if (results.by_frame)
      text.append(results.frame_seconds > 0 ? time_text(results, row) : std::to_string(row)).append(",");
    for (const auto& [numbers, width] : columns) {
      for (int64_t i = 0; i < width; ++i) text.append(numbers[row * width + i]).append(",");
    }
    text.back() = '\n';
  }
  return text;
}

std::string as_json(const Results& results) {
  Json json = Json::object();
  if (results.frame_seconds > 0 && std::ranges::count(results.ports, "time", &Port::name) == 0) {
    Json& times = json["time"] = Json::array();
    for (int64_t frame = 0; frame < results.tensors[0].shape()[0]; ++frame)
      times.push_back(*number_in(time_text(results, frame)));
  }
  for (size_t k = 0; k < results.tensors.size(); ++k)
    json[results.ports[k].name] = json_values(results.tensors[k]);
  return json_text(json);
}

std::string text_of(const Storage& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.nbytes())};
}

std::string bytes_of(const Results& results, const std::string& format) {
  if (format == "csv") return as_csv(results);
  if (format == "json") return as_json(results);
  if (format == "npy") return text_of(npy_bytes(results.tensors[0]));
  TensorFile file;
  for (size_t k = 0; k < results.tensors.size(); ++k)
    file.tensors[results.ports[k].name] = results.tensors[k];
  return text_of(safetensors_bytes(file));
}

Spool audio_of(const Results& results, const std::string& name, const std::string& format) {
  if (!results.to_audio) fail("audio can be written only if the input is audio");
  try {
    return write_audio(results.to_audio(name), format);
  } catch (const Error& error) {
    fail("output \"", name, "\": ", error.what());
  }
}

}  // namespace

std::vector<Destination> destinations_of(const Flags& flags, const std::vector<Port>& ports, bool by_frame,
                                         const std::vector<Port>& states) {
  std::vector<Port> all = ports;
  all.insert(all.end(), states.begin(), states.end());
  std::vector<Destination> destinations;
  for (const std::string& text : flags.outputs.empty() ? std::vector<std::string>{"-"} : flags.outputs) {
    const auto [port, path] = split_at_port(text, all).value_or(std::pair(nullptr, text));
    if (port == nullptr && ports.empty()) fail("the model has no output that is not state");
    if (const size_t sign = text.find('='); port == nullptr && sign < text.find('/'))
      fail("the model has no output \"", text.substr(0, sign), "\"; it has ", port_names(all));
    const std::string extension = extension_of(path);
    std::string format =
        lower_case(!flags.format.empty() || extension.empty() ? flags.format : extension.substr(1));
    if (format.empty()) format = by_frame || port != nullptr || ports.size() == 1 ? "csv" : "json";
    const bool holds_all = format == "json" || format == "safetensors" || (format == "csv" && by_frame);
    if (!holds_all && format != "csv" && format != "npy" && !is_audio_format(format))
      fail("the format is \"", format,
           "\", expected csv, json, npy, safetensors, wav, flac, ogg, aiff or au");
    claim_output(path, "an output");
    Destination& destination = destinations.emplace_back(Destination{path, format, {}});
    if (port != nullptr || !holds_all) destination.output = port == nullptr ? 0 : port - all.data();
    if (port != nullptr && destination.output >= ports.size()) {
      if (is_audio_format(format)) fail("output \"", port->name, "\" is state, and not audio");
      destination.state = *port;
    }
    if (port == nullptr && !holds_all && ports.size() > 1)
      std::cerr << printable(joined("rondel: writing ", ports[0].name, " alone, of ", port_names(ports),
                                    "; name others with --output NAME=FILE"))
                << '\n';
  }
  return destinations;
}

void write_results(const Results& results, const Destination& destination) {
  if (is_audio_format(destination.format))
    return write_file(destination.path,
                      audio_of(results, results.ports[*destination.output].name, destination.format));
  Results chosen = results;
  if (destination.state) {
    chosen = {{*destination.state}, {results.final_state.at(destination.state->name)}};
  } else if (destination.output) {
    chosen.ports = {results.ports[*destination.output]};
    chosen.tensors = {results.tensors[*destination.output]};
  }
  write_file(destination.path, bytes_of(chosen, destination.format));
}

}  // namespace rondel::cli
