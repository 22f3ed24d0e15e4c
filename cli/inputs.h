// From the files on a command line to a model's inputs. A file's kind is told by what it holds.
#pragma once

#include "audio.h"
#include "commands.h"

namespace rondel::cli {

struct Given {
  NamedTensors tensors;
  ByName<Tensor> tables = {};  // from CSV, and not yet in their ports' shapes
  std::optional<Audio> audio = {};
  std::string audio_input = {};
};

// All of a file, or of the standard input for "-".
std::string read_all(const std::string& path);

// Splits NAME=REST at the name of one of the ports. Nothing if it starts with none.
std::optional<std::pair<const Port*, std::string>> split_at_port(const std::string& text,
                                                                 const std::vector<Port>& ports);

// A file without a name is for the one port of `open` that has none yet.
Given read_inputs(const std::vector<std::string>& files, const std::vector<Port>& ports,
                  const std::vector<Port>& open, std::optional<int> channel);

// A table [rows, columns] in the one shape that the port allows.
Tensor shaped_for(const Port& port, const Tensor& table, const Streaming& streaming);

// Turns the tables into tensors likewise.
void shape_tables(Given& given, const std::vector<Port>& ports, const Streaming& streaming);

// Any numbers serve for floats, and for integers those that they hold exactly.
Tensor in_dtype_of(const Port& port, const Tensor& tensor);

std::vector<TensorView> views_for(const std::vector<Port>& ports, const NamedTensors& tensors);

// The inputs that are neither state nor fixed.
std::vector<Port> open_ports(const Model& model);

// Empty if a size is open.
std::optional<Shape> shape_of(const Port& port, const Streaming& streaming);

// Random floats, or zeros, for each of `ports` that `tensors` lacks. Sizes that are left open become 1.
void make_up(const std::vector<Port>& ports, const Streaming& streaming, NamedTensors& tensors);

}  // namespace rondel::cli
