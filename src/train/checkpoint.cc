#include "train/checkpoint.h"

#include "base/checksum.h"
#include "io/files.h"

namespace rondel::train {
namespace {

constexpr std::string_view kFormat = "rondel-checkpoint";
constexpr std::string_view kCheckpointVersion = "1";

std::string checksum_of(const NamedTensors& tensors) {
  std::string all;
  for (const auto& [name, tensor] : tensors)
    all += name + bracketed(tensor.shape()) + checksum(tensor.raw_data(), tensor.nbytes());
  return checksum(all.data(), std::ssize(all));
}

template <class Map>
Map under(const Map& all, std::string_view prefix) {
  Map found;
  for (const auto& [name, value] : all) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = value;
  }
  return found;
}

std::pair<Checkpoint, NamedTensors> parse_checkpoint(const Storage& bytes, const Metadata& settings) {
  TensorFile file = parse_safetensors(bytes);
  if (file.metadata["format"] != kFormat) fail("it is not a checkpoint");
  if (file.metadata["version"] != kCheckpointVersion)
    fail("it has format version ", excerpt(file.metadata["version"]),
         ", and this release of Rondel reads version ", kCheckpointVersion);
  if (file.metadata["checksum"] != checksum_of(file.tensors)) fail("it is damaged: its checksum is wrong");
  Metadata stored = under(file.metadata, "settings.");
  Metadata wanted = settings;
  for (const auto& entry : stored) wanted[entry.first];
  for (const auto& [key, value] : wanted) {
    if (stored[key] != value)
      fail("it is of a run whose ", key, " was ", excerpt(stored[key]), ", not ", excerpt(value));
  }
  const Tensor& history = file.tensors["history"];
  const Tensor& position = file.tensors["position"];
  if (history.shape().size() != 2 || history.shape()[1] != 2 || position.shape() != Shape{3} ||
      !(position.data<double>()[0] >= 0 && position.data<double>()[0] < 0x1p53))
    fail("its history or its position is missing");
  const double* const numbers = position.data<double>();
  Checkpoint progress{{},
                      static_cast<int64_t>(numbers[0]),
                      {numbers[1], numbers[2]},
                      under(file.tensors, "best."),
                      file.metadata["data"]};
  for (int64_t i = 0; i < history.numel(); i += 2)
    progress.history.push_back({history.data<double>()[i], history.data<double>()[i + 1]});
  return {progress, under(file.tensors, "trainer.")};
}

bool is_finished_checkpoint(const std::filesystem::path& path) {
  try {
    Metadata metadata = load_safetensors(path).metadata;
    return metadata["format"] == kFormat && metadata["unfinished"] == "false";
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const Metadata& settings, const Trainer& trainer,
                     const Checkpoint& progress, const std::filesystem::path& backup) {
  std::vector<double> history;
  for (const auto& [training, validation] : progress.history)
    history.insert(history.end(), {training, validation});
  const double position[] = {static_cast<double>(progress.batch), progress.total.loss, progress.total.weight};
  TensorFile file{{{"history", Tensor::borrow(history.data(), {std::ssize(progress.history), 2})},
                   {"position", Tensor::borrow(position, {3})}}};
  for (const auto& [name, tensor] : trainer.state()) file.tensors["trainer." + name] = tensor;
  for (const auto& [name, tensor] : progress.best) file.tensors["best." + name] = tensor;
  file.metadata = {{"format", std::string(kFormat)},
                   {"version", std::string(kCheckpointVersion)},
                   {"checksum", checksum_of(file.tensors)},
                   {"data", progress.data},
                   {"unfinished", progress.is_unfinished ? "true" : "false"}};
  for (const auto& [key, value] : settings) file.metadata["settings." + key] = value;
  save_pieces(path, safetensors_pieces(file), backup);
}

std::pair<Checkpoint, NamedTensors> load_checkpoint(const std::filesystem::path& path,
                                                    const Metadata& settings) {
  return load_with([&](const Storage& bytes) { return parse_checkpoint(bytes, settings); }, path, {});
}

std::filesystem::path backup_path(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::is_empty(path, error)) return {};
  for (int64_t number = 1;; ++number) {
    fs::path backup = fs::canonical(path);
    backup += number == 1 ? ".old" : "." + std::to_string(number) + ".old";
    if (!fs::exists(fs::symlink_status(backup, error)) || is_finished_checkpoint(backup)) return backup;
  }
}

}  // namespace rondel::train
