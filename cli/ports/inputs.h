// From the files on a command line to a model's inputs. A file's kind is told by what it holds.
#pragma once

#include "audio/audio.h"
#include "commands/commands.h"

namespace rondel::cli {

// The samples in a step of audio along a time axis: enough to repay a step, and few enough to stay in cache.
inline constexpr int64_t kAudioBlock = 256;

// What the input files hold, by the names of the model's inputs.
struct Given {
  NamedTensors tensors;
  ByName<Tensor> tables = {};  // from CSV, and not yet in their ports' shapes
  ByName<Audio> audio = {};
};

// Splits NAME=REST, where NAME is one of the ports. Returns nothing if the text starts with no port's name.
std::optional<std::pair<const Port*, std::string>> split_at_port(const std::string& text,
                                                                 const std::vector<Port>& ports);

// Reads each FILE or NAME=FILE. A file without a name goes to the only port of `open` that has no value yet.
Given read_inputs(const std::vector<std::string>& files, const std::vector<Port>& ports,
                  const std::vector<Port>& open, std::optional<int> channel);

// Reshapes a table [rows, columns] to the shape that the port allows. Throws unless exactly one shape fits.
Tensor shaped_for(const Port& port, const Tensor& table, const Streaming& streaming);

// Moves every table in `given` to its tensors, reshaped by shaped_for.
void shape_tables(Given& given, const std::vector<Port>& ports, const Streaming& streaming);

// Casts a tensor to the port's dtype. Values may be rounded for a float port, but not overflow; an integer
// port must hold them exactly.
Tensor in_dtype_of(const Port& port, const Tensor& tensor);

// A view of each port's tensor, in the order of `ports`.
std::vector<TensorView> views_for(const std::vector<Port>& ports, const NamedTensors& tensors);

// Whether the model has state, a time axis or a window. If not, the command runs it once, on whole inputs.
bool runs_by_frame(const Model& model);

// The inputs that are neither state nor fixed.
std::vector<Port> open_ports(const Model& model);

// The port's shape, from `streaming` or else from the model. Returns nothing if a size is open.
std::optional<Shape> shape_of(const Port& port, const Streaming& streaming);

// Adds random floats, or zeros for other dtypes, for each of `ports` that `tensors` lacks. Sizes that are
// left open become 1, except that a time axis of audio samples gets kAudioBlock.
void make_up(const std::vector<Port>& ports, const Streaming& streaming, NamedTensors& tensors);

}  // namespace rondel::cli
