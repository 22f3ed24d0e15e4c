// rondel run: chooses how the model takes what the files give, and writes the results.
#include "commands/run.h"

#include <algorithm>

#include "rondel/internal/file_bytes.h"
#include "support/files.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

Delivery to_files(const Flags& flags, const Model& model, const std::vector<Port>& ports, bool by_frame) {
  std::vector<Port> states;
  for (const auto& [input, output] : model.streaming().state)
    states.push_back(*std::ranges::find(model.outputs(), output, &Port::name));
  const std::vector<Destination> destinations = destinations_of(flags, ports, by_frame, states);
  if (!flags.save_state.empty()) claim_output(flags.save_state, "the saved state", kStateUse);
  Delivery delivery{[=, &flags](const Results& results) {
                      for (const Destination& destination : destinations) write_results(results, destination);
                      if (flags.save_state.empty()) return;
                      const Storage bytes = safetensors_bytes({results.saved_state, {}});
                      write_file(flags.save_state,
                                 std::string(reinterpret_cast<const char*>(bytes.data()), bytes.nbytes()));
                    },
                    {},
                    false};
  for (const Destination& destination : destinations) {
    if (destination.state && !model.streaming().time.empty())
      fail("with --time, the stream keeps the state itself; write it with --save-state");
    if (!is_audio_format(destination.format)) {
      delivery.wants_tensors = delivery.wants_tensors || !destination.state;
    } else if (const std::string& name = ports[*destination.output].name;
               std::ranges::count(delivery.audio, name) == 0) {
      delivery.audio.push_back(name);
    }
  }
  return delivery;
}

}  // namespace

void run_once(const Model& model, Given given, const Prepare& prepare, const ToAudio& to_audio) {
  const Delivery delivery = prepare(model.outputs(), false);
  shape_tables(given, model.inputs(), model.streaming());
  const NamedTensors outputs = model.run(given.tensors);
  Results results{model.outputs(), {}};
  results.tensors.reserve(model.outputs().size());
  for (const Port& port : model.outputs()) results.tensors.push_back(outputs.at(port.name));
  if (to_audio) results.to_audio = [&](const std::string& name) { return to_audio(name, outputs.at(name)); };
  delivery.deliver(results);
}

void run_on(const Flags& flags, const Model& model, Given given, const Prepare& prepare) {
  const Streaming& streaming = model.streaming();
  const bool has_audio = !given.audio.empty();
  const bool cuts_audio = !streaming.time.empty() || streaming.framing.value_or(Framing()).window > 0;
  if (!has_audio && (flags.resample || flags.loudness)) fail("--resample and --loudness are for audio");
  if (has_audio && cuts_audio) return run_on_audio(flags, model, given, prepare);
  if (!streaming.time.empty()) return run_along_time(flags, model, std::move(given), prepare);
  if (streaming.state.empty()) {
    if (!flags.load_state.empty() || !flags.save_state.empty())
      fail("the model has no state to load or to save");
    return has_audio ? run_once_on_audio(flags, model, std::move(given), prepare)
                     : run_once(model, std::move(given), prepare);
  }
  if (has_audio) fail("the model has state, so the audio must be cut into frames: give --window and --hop");
  run_on_frames(flags, model, given, prepare);
}

void run(const Flags& flags) {
  const Model model = open_model(flags);
  if (run_forecast(flags, model)) return;
  run_on(
      flags, model, read_inputs(flags.inputs, model.inputs(), open_ports(model), flags.channel),
      [&](const std::vector<Port>& ports, bool by_frame) { return to_files(flags, model, ports, by_frame); });
}

}  // namespace rondel::cli
