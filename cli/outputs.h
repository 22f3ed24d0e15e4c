// From a model's outputs to the files on a command line.
#pragma once

#include <functional>

#include "audio.h"
#include "commands.h"

namespace rondel::cli {

struct Results {
  std::vector<Port> ports;
  std::vector<Tensor> tensors;
  bool by_frame = false;  // each has a first axis of frames
  double frame_seconds = 0;
  // Set if the input was audio.
  std::function<Audio(const Tensor&)> to_audio = {};
};

struct Destination {
  std::string path;  // "-" for the standard output
  std::string format;
  std::optional<size_t> output;
};

// Checks all that can be checked before the work starts.
std::vector<Destination> destinations_of(const Flags& flags, const std::vector<Port>& ports, bool by_frame);
void write_results(const Results& results, const Destination& destination);

}  // namespace rondel::cli
