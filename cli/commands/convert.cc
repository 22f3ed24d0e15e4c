// rondel convert: saves a model as a .rondel file, and with --check compares the result against ieee.
#include <chrono>
#include <cmath>
#include <iostream>

#include "commands/run.h"
#include "rondel/audio_stream.h"
#include "rondel/cast.h"
#include "support/escape.h"
#include "support/files.h"
#include "support/text.h"
#include "system/system.h"

namespace rondel::cli {

namespace {

// Runs a model on the given inputs for half a second, and keeps its best time and its outputs.
struct Trial {
  double seconds = HUGE_VAL;  // the least of several
  std::vector<Port> ports;
  std::vector<Tensor> outputs;

  Trial(const Flags& flags, const Model& model, const Given& given) {
    const Clock::time_point end = Clock::now() + std::chrono::milliseconds(500);
    for (int round = 0; round < 2 || Clock::now() < end; ++round) {
      run_on(flags, model, given, [&](const std::vector<Port>& /*ports*/, bool /*by_frame*/) {
        return Delivery{[&, start = Clock::now()](const Results& results) {
          seconds = std::min(seconds, std::chrono::duration<double>(Clock::now() - start).count());
          ports = results.ports;
          outputs = results.tensors;
        }};
      });
    }
  }
};

void print_error(const std::string& name, const Tensor& ours, const Tensor& exact) {
  if (ours.shape() != exact.shape())
    return void(std::cout << "error  " << printable(name) << ": its shape differs\n");
  const Tensor a = cast(ours, DType::float64);
  const Tensor b = cast(exact, DType::float64);
  double squares = 0;
  double norm = 0;
  double largest = 0;
  for (int64_t i = 0; i < a.numel(); ++i) {
    const double error = std::abs(a.data<double>()[i] - b.data<double>()[i]);
    squares += error * error;
    norm += b.data<double>()[i] * b.data<double>()[i];
    largest = std::isnan(error) ? error : std::max(largest, error);
  }
  std::cout << "error  " << printable(name) << ": " << (squares == 0 ? 0 : std::sqrt(squares / norm))
            << " of its norm, at most " << largest << '\n';
}

// Prints the size, speed and error of the file as it was written, against the model in ieee.
void print_check(const Flags& flags, const Model& model, const Given& given, const std::string& path) {
  const std::filesystem::path source = path_named(flags.model);
  const std::filesystem::path written = path_named(path);
  const Trial exact(flags, model.with_precision(Precision::ieee), given);
  const Trial ours(flags, Model::load(written, {flags.threads}), given);
  std::cout << std::setprecision(3) << to_string(model.precision().value_or(Precision::ieee))
            << " against ieee\nsize   " << std::filesystem::file_size(written) << " bytes";
  if (std::filesystem::is_regular_file(source) && !std::filesystem::equivalent(source, written))
    std::cout << ", from " << std::filesystem::file_size(source);
  std::cout << "\ntime   " << 1e3 * ours.seconds << " ms, from " << 1e3 * exact.seconds << ": "
            << exact.seconds / ours.seconds << " times as fast\n";
  for (size_t k = 0; k < ours.outputs.size(); ++k)
    print_error(ours.ports[k].name, ours.outputs[k], exact.outputs[k]);
}

}  // namespace

void convert(const Flags& flags) {
  const Model model = open_model(flags, true);
  const Streaming& streaming = model.streaming();
  const std::string& path = flags.outputs.at(0);
  claim_model(path);
  const std::optional<NamedTensors> history = forecast_inputs(flags, model);
  const Given given =
      history ? Given{*history} : read_inputs(flags.inputs, model.inputs(), open_ports(model), {});
  // Making a stream checks the streaming settings before they are saved.
  if (runs_by_frame(model)) {
    const Stream stream(model);
    if (streaming.framing && streaming.framing->window > 0 && stream.inputs().size() == 1)
      AudioStream(model, {.outputs = std::vector<std::string>()});
  }
  model.save(
      path_named(path),
      {.metadata_filter = [&](std::string_view key) { return flags.keep_metadata || keeps_metadata(key); },
       .pack = flags.pack});
  if (!flags.inputs.empty()) print_check(flags, model, given, path);
}

}  // namespace rondel::cli
