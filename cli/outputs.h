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
// Each throws unless the file could be written; a model's, without replacing what is no model.
void check_folder_of(const std::string& path);
void check_model_path(const std::string& path);

// Safely, or to a pipe or a device; "-" is the standard output.
void write_file(const std::string& path, std::string bytes);
void write_results(const Results& results, const Destination& destination);

}  // namespace rondel::cli
