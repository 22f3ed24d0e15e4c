#include "outputs.h"

#include <algorithm>
#include <fstream>
#include <iostream>

#include "inputs.h"
#include "rondel/cast.h"
#include "text.h"

namespace rondel::cli {
namespace {

std::string time_text(const Results& results, int64_t frame) {
  return joined(std::setprecision(10), static_cast<double>(frame) * results.frame_seconds);
}

// By frame, a row has all the values of every output. Otherwise it has the last axis of the one output.
std::string as_csv(const Results& results) {
  const Tensor& first = results.tensors[0];
  const int64_t rows =
      results.by_frame ? first.shape()[0]
      : first.shape().size() < 2
          ? first.numel()
          : TensorView{.shape = std::span(first.shape()).first(first.shape().size() - 1)}.numel();
  std::string text = !results.by_frame ? "" : results.frame_seconds > 0 ? "time," : "frame,";
  std::vector<std::pair<Numbers, int64_t>> columns;
  for (const Tensor& tensor : results.tensors) {
    const std::string& name = results.ports[columns.size()].name;
    const int64_t width = results.by_frame ? TensorView{.shape = std::span(tensor.shape()).subspan(1)}.numel()
                          : tensor.shape().size() < 2 ? 1
                                                      : tensor.shape().back();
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
  std::string text = "{";
  if (results.frame_seconds > 0 && std::ranges::count(results.ports, "time", &Port::name) == 0) {
    text += "\"time\": [";
    for (int64_t frame = 0; frame < results.tensors[0].shape()[0]; ++frame)
      text.append(frame == 0 ? "" : ", ").append(time_text(results, frame));
    text += "],\n ";
  }
  for (size_t k = 0; k < results.tensors.size(); ++k) {
    text +=
        joined(k == 0 ? "" : ",\n ", json_text(results.ports[k].name), ": ", json_values(results.tensors[k]));
  }
  return text + "}\n";
}

std::string text_of(const Storage& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.nbytes())};
}

std::string bytes_of(const Results& results, const std::string& format) {
  if (format == "csv") return as_csv(results);
  if (format == "json") return as_json(results);
  if (format == "npy") return text_of(npy_bytes(results.tensors[0]));
  if (format == "safetensors") {
    TensorFile file;
    for (size_t k = 0; k < results.tensors.size(); ++k)
      file.tensors[results.ports[k].name] = results.tensors[k];
    return text_of(safetensors_bytes(file));
  }
  if (!results.to_audio) fail("audio can be written only if the input is audio");
  try {
    return write_audio(results.to_audio(cast(results.tensors[0], DType::float32)), format);
  } catch (const Error& error) {
    fail("output \"", results.ports[0].name, "\": ", error.what());
  }
}

}  // namespace

std::vector<Destination> destinations_of(const Flags& flags, const std::vector<Port>& ports, bool by_frame) {
  namespace fs = std::filesystem;
  if (ports.empty()) fail("the model has no output that is not state");
  std::vector<Destination> destinations;
  for (const std::string& text : flags.outputs.empty() ? std::vector<std::string>{"-"} : flags.outputs) {
    const auto [port, path] = split_at_port(text, ports).value_or(std::pair(nullptr, text));
    if (const size_t sign = text.find('='); port == nullptr && sign < text.find('/'))
      fail("the model has no output \"", text.substr(0, sign), "\"; it has ", port_names(ports));
    const std::string extension = fs::path(path).extension().string();
    std::string format =
        lower_case(!flags.format.empty() || extension.empty() ? flags.format : extension.substr(1));
    if (format.empty()) format = by_frame || port != nullptr || ports.size() == 1 ? "csv" : "json";
    const bool holds_all = format == "json" || format == "safetensors" || (format == "csv" && by_frame);
    if (!holds_all && format != "csv" && format != "npy" && !is_audio_format(format))
      fail("the format is \"", format,
           "\", expected csv, json, npy, safetensors, wav, flac, ogg, aiff or au");
    check_folder_of(path);
    Destination& destination = destinations.emplace_back(Destination{path, format, {}});
    if (port != nullptr || !holds_all) destination.output = port == nullptr ? 0 : port - ports.data();
    if (port == nullptr && !holds_all && ports.size() > 1)
      std::cerr << printable(joined("rondel: writing ", ports[0].name, " alone, of ", port_names(ports),
                                    "; name others with --output NAME=FILE"))
                << '\n';
  }
  return destinations;
}

void write_results(const Results& results, const Destination& destination) {
  Results chosen = results;
  if (destination.output) {
    chosen.ports = {results.ports[*destination.output]};
    chosen.tensors = {results.tensors[*destination.output]};
  }
  write_file(destination.path, bytes_of(chosen, destination.format));
}

void check_files_differ(const Flags& flags, bool may_replace_model) {
  namespace fs = std::filesystem;
  std::map<fs::path, const char*> uses;
  const auto claim = [&](const std::string& text, const char* use, bool writes) {
    std::error_code ignored;
    const size_t sign = text.find('=');
    const std::string path =
        sign < text.find('/') && !fs::exists(text, ignored) ? text.substr(sign + 1) : text;
    if (path.empty() || path == "-" || fs::is_other(path, ignored)) return;
    const auto [earlier, is_new] = uses.emplace(fs::weakly_canonical(fs::absolute(path), ignored), use);
    if (writes && !is_new) fail(path, ": it is ", earlier->second, ", so it cannot also be ", use);
  };
  claim(flags.data, "the data", false);
  for (const auto* const list : {&flags.inputs, &flags.fixed}) {
    for (const std::string& text : *list) claim(text, "an input", false);
  }
  if (!may_replace_model) claim(flags.model, "the model", false);
  for (const std::string& text : flags.outputs) claim(text, "an output", true);
  claim(flags.model, "the model", false);
  claim(flags.out, "the model", true);
  claim(flags.out.empty() ? "" : flags.out + ".checkpoint", "the checkpoint", true);
  claim(flags.metrics, "the metrics", true);
  claim(flags.plot, "the plot", true);
  claim(flags.trace, "the trace", true);
}

void check_folder_of(const std::string& path) {
  namespace fs = std::filesystem;
  if (path != "-" && !fs::is_directory(fs::absolute(path).parent_path()))
    fail(path, ": its folder does not exist");
  if (fs::is_directory(path)) fail(path, ": it is a folder");
}

void check_model_path(const std::string& path) {
  if (lower_case(path).ends_with(".onnx")) fail(path, ": Rondel writes .rondel files, not ONNX");
  if (!lower_case(path).ends_with(".rondel") && std::filesystem::exists(path))
    fail(path, ": it exists and is not named .rondel, so it is left as it is");
}

void write_file(const std::string& path, std::string bytes) {
  if (path == "-" || path == "/dev/stdout") return void(std::cout << bytes);
  if (!std::filesystem::is_other(path))
    return save_bytes(path, Storage::borrow(bytes.data(), std::ssize(bytes)));
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) fail(path, ": it cannot be written");
}

}  // namespace rondel::cli
