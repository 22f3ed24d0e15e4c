// Loading a Model from either format, and saving it.
#include "graph/narrowing.h"
#include "io/model_file.h"
#include "io/onnx/import.h"
#include "ops/table.h"
#include "runtime/model_data.h"

namespace rondel {
namespace {

void check_options(const ModelOptions& options) {
  if (options.device != kCpu)
    fail("device is ", to_string(options.device), ", and whole models run on the cpu only");
}

// A safetensors file starts with a length below 2^32, and then its JSON.
bool is_safetensors(const Storage& bytes) {
  return bytes.nbytes() > 8 && copy_text(bytes, 4, 5, "") == std::string_view("\0\0\0\0{", 5);
}

Model parse_model(const Storage& bytes, const std::optional<std::filesystem::path>& path,
                  const ModelOptions& options) {
  if (bytes.device() != kCpu) fail("the file's bytes are on ", to_string(bytes.device()), ", expected cpu");
  const auto packed = std::make_shared<plan::PackCache>();
  return ModelData::make(is_safetensors(bytes)
                             ? read_model_file(parse_safetensors(bytes), options.verify, *packed)
                             : onnx::import_model(bytes, path, options.memory_limit),
                         options, packed);
}

}  // namespace

Model Model::load(const std::filesystem::path& path, const ModelOptions& options) {
  check_options(options);
  return load_with(
      [&](const Storage& bytes) { return parse_model(bytes, std::filesystem::absolute(path), options); },
      path, {options.copy});
}

Model Model::parse(const Storage& bytes, const ModelOptions& options) {
  check_options(options);
  return parse_model(options.copy ? bytes.clone() : bytes, {}, options);
}

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  NamedTensors packed;
  if (options.pack) {
    const std::lock_guard lock(data_->packed->mutex);
    packed = data_->packed->loaded;
    for (const auto& [key, made] : data_->packed->made) {
      if (const auto tensor = made.lock()) packed[key] = *tensor;
    }
  }
  graph::Network network = data_->network;
  graph::store_narrow(network, *ops::find_op("rondel.Widen"));
  save_safetensors(path, model_file(network, packed, options));
}

}  // namespace rondel
