// rondel convert
#include <iostream>

#include "inputs.h"
#include "outputs.h"
#include "spectra.h"
#include "text.h"

namespace rondel::cli {

void convert(const Flags& flags) {
  const Model model = open_model(flags);
  const Streaming& streaming = model.streaming();
  const std::string& path = flags.outputs.at(0);
  check_model_path(path);
  if (streaming.framing && streaming.framing->rate == 0)
    std::cerr << "rondel: with no --rate, audio of any sample rate will be accepted\n";
  // Making a stream checks what is recorded. Where the sizes are known it also runs, which packs the weights.
  if (flags.pack || streaming.framing || !streaming.state.empty()) {
    Stream stream(model);
    if (streaming.framing && streaming.framing->window > 0 && stream.inputs().size() == 1)
      Framer(*streaming.framing, *shape_of(stream.inputs()[0], {}), {});
    if (flags.pack) {
      NamedTensors inputs;
      make_up(stream.inputs(), streaming, inputs);
      stream.step(views_for(stream.inputs(), inputs));
    }
  }
  model.save(path, {.metadata_filter =
                        [&](std::string_view key) { return flags.keep_metadata || keeps_metadata(key); },
                    .pack = flags.pack});
}

}  // namespace rondel::cli
