// Loading a Model from any format, and saving it.
#include <algorithm>
#include <set>

#include "base/build_options.h"
#include "base/checksum.h"
#include "graph/low_precision.h"
#include "io/amps/import.h"
#include "io/model_file.h"
#include "io/onnx/import.h"
#include "ops/table.h"
#include "rondel/internal/arguments.h"
#include "rondel/internal/file_bytes.h"
#include "rondel/internal/text.h"
#include "runtime/model_data.h"
#include "runtime/packed_weights.h"

namespace rondel {
namespace {

namespace fs = std::filesystem;

void check_options(const ModelOptions& options) {
  if (options.device != kCpu)
    fail("device is ", to_string(options.device), ", and whole models run on the cpu only");
}

bool is_safetensors(const Storage& bytes) {
  return format_of(bytes) == FileFormat::safetensors && !amps::is_json(bytes);
}

Model parse_model(const Storage& bytes, const std::optional<fs::path>& path, const ModelOptions& options) {
  const auto packed = std::make_shared<plan::WeightCache>();
  graph::Network network = [&] {
    if (is_safetensors(bytes)) return read_model_file(parse_safetensors(bytes), options.verify, *packed);
    if constexpr (!kHasImporters)
      fail("it is not a .rondel file, and this build reads no other; make one with `rondel convert`");
    return amps::is_json(bytes) ? amps::import_model(bytes) : onnx::import_model(bytes, path, options);
  }();
  network.source = path.value_or("");
  return ModelData::make(std::move(network), options, packed);
}

// Whether the file is a model with any of these weights, bit for bit.
bool holds_any(const fs::path& path, const std::vector<Tensor>& weights) {
  const auto digest = [](const Tensor& tensor) {
    return checksum(tensor.contiguous().raw_data(), tensor.nbytes());
  };
  std::set<std::string> stored;
  try {
    for (const WeightInfo& weight : Model::load(path).weights()) stored.insert(digest(weight.tensor));
  } catch (const Error&) {
    return false;
  }
  return std::ranges::any_of(weights, [&](const Tensor& tensor) { return stored.contains(digest(tensor)); });
}

// Throws if saving would replace what cannot be made again from the new file. `rounded` are the weights
// that the new file rounds.
void check_nothing_is_lost(const fs::path& path, const graph::Network& network,
                           const std::vector<Tensor>& rounded) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return;
  const fs::path& source = network.source;
  for (const fs::path& weights : network.external_files) {
    if (fs::equivalent(path, weights, error))
      fail(path_text(path), ": it holds the weights of ", path_text(source), "; save under another name");
  }
  const bool is_source = fs::equivalent(path, source, error);
  if ((is_source || path.extension() == ".onnx" || path.extension() == ".nam") &&
      fs::file_size(path, error) > 0 && !is_safetensors(read_bytes(path, {})))
    fail(path_text(path), ": it is ",
         amps::is_json(read_bytes(path, {})) ? "a model in JSON" : "an ONNX file",
         ", and Rondel writes only .rondel files; save under another name");
  if (!rounded.empty() && holds_any(path, rounded) && (is_source || !holds_any(source, rounded)))
    fail(path_text(path),
         ": it holds this model's weights in another precision, and rounding them cannot be undone; ",
         "save under another name");
}

}  // namespace

Model Model::load(const fs::path& path, const ModelOptions& options) {
  check_options(options);
  return load_with([&](const Storage& bytes) { return parse_model(bytes, fs::absolute(path), options); },
                   path, {options.copy});
}

Model Model::parse(const Storage& bytes, const ModelOptions& options) {
  check_options(options);
  if (bytes.device() != kCpu) fail("the file's bytes are on ", to_string(bytes.device()), ", expected cpu");
  const bool is_sealed = bytes.is_shared() && bytes.is_read_only();
  // The ONNX reader copies what it keeps.
  return parse_model(options.copy && !is_sealed && is_safetensors(bytes) ? bytes.clone() : bytes, {},
                     options);
}

std::vector<fs::path> external_files_of(const Model& model) {
  return ModelData::of(model).network.external_files;
}

const OnnxHeader& onnx_header_of(const Model& model) { return ModelData::of(model).network.onnx_header; }

Storage Model::to_bytes() const {
  return safetensors_bytes(
      model_file(data_->network, {}, {.metadata_filter = [](std::string_view) { return true; }}));
}

void Model::save(const fs::path& path, const SaveOptions& options) const {
  const auto rounded = graph::with_rounded_weights(data_->network, *ops::find_op("rondel.Widen"));
  check_nothing_is_lost(path, data_->network, rounded ? rounded->originals : std::vector<Tensor>());
  const NamedTensors packed = options.pack ? packed_weights(*this) : NamedTensors();
  save_safetensors(path, model_file(rounded ? rounded->network : data_->network, packed, options));
}

}  // namespace rondel
