// From a model's outputs to the files on a command line.
#pragma once

#include <functional>

#include "audio/audio.h"
#include "commands/commands.h"

namespace rondel::cli {

// The outputs of a run, with a tensor for each port.
struct Results {
  std::vector<Port> ports;
  std::vector<Tensor> tensors;
  bool by_frame = false;     // whether each tensor has a first axis of frames
  double frame_seconds = 0;  // the time from one frame to the next; 0 if the input was not audio
  // Converts the output of this name to audio. Set only if the input was audio.
  std::function<Audio(const std::string&)> to_audio = {};
  NamedTensors final_state = {};  // by the names of the outputs that give it
  NamedTensors saved_state = {};  // for --save-state
};

// One file to write results to.
struct Destination {
  std::string path;  // "-" for the standard output
  std::string format;
  std::optional<size_t> output;    // the index of the one output that it takes; absent for all of them
  std::optional<Port> state = {};  // the output whose final value it takes in place of those
};

// The destinations that the flags name. `states` are the outputs that are state. Checks all that can be
// checked before the work starts.
std::vector<Destination> destinations_of(const Flags& flags, const std::vector<Port>& ports, bool by_frame,
                                         const std::vector<Port>& states = {});
void write_results(const Results& results, const Destination& destination);

}  // namespace rondel::cli
