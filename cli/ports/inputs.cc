#include "ports/inputs.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <set>

#include "csv/table.h"
#include "rondel/cast.h"
#include "rondel/internal/arguments.h"
#include "rondel/internal/dtype_info.h"
#include "rondel/internal/file_bytes.h"
#include "rondel/random.h"
#include "support/escape.h"
#include "support/files.h"
#include "support/text.h"
#include "system/system.h"

namespace rondel::cli {
namespace {

constexpr int64_t kTextSample = 1 << 20;  // a file with no zero among this many of its first bytes is text

bool allows(const Port& port, const Shape& shape) {
  return std::ranges::equal(*port.shape, shape, [](const SymbolicSize& size, int64_t given) {
    return size.index() == 1 || size == SymbolicSize(given);
  });
}

bool is_batch(const SymbolicSize& size) {
  const std::string name = size.index() == 1 ? lower_case(std::get<1>(size)) : "";
  return name == "n" || name == "b" || name.find("batch") != std::string::npos;
}

Shape default_shape(const Port& port, const Streaming& streaming) {
  Shape shape = shape_with(port, 1);
  const bool takes_samples =
      streaming.framing && streaming.framing->rate > 0 && streaming.framing->window == 0;
  if (const auto time = streaming.time.find(port.name);
      takes_samples && time != streaming.time.end() && !shape.empty())
    shape.at(time->second) = kAudioBlock;
  return shape;
}

void read_file(const std::string& path, const Port* port, const std::vector<Port>& ports,
               const std::vector<Port>& open, std::optional<int> channel, Given& given) {
  const Spool file = open_input(path);
  const auto is_given = [&](const Port& each) {
    return given.tensors.contains(each.name) || given.tables.contains(each.name) ||
           given.audio.contains(each.name);
  };
  const auto target = [&]() -> const Port& {
    std::vector<Port> left = open;
    std::erase_if(left, is_given);
    if (port == nullptr && left.size() != 1)
      fail("say which input it is for, with --input NAME=FILE; those without a value are: ",
           port_names(left));
    const Port& chosen = port != nullptr ? *port : *std::ranges::find(open, left[0].name, &Port::name);
    if (is_given(chosen)) fail("input \"", chosen.name, "\" is given twice");
    return chosen;
  };
  const auto add = [&](ByName<Tensor>& into, const Port& to, const Tensor& tensor) {
    into[to.name] = in_dtype_of(to, tensor);
  };
  const auto storage = [&] {
    Storage bytes(file.size());
    file.read(0, bytes.data(), file.size());
    return bytes;
  };
  const std::string start = file.part(0, kTextSample).text();

  const FileFormat format = format_of(start);
  if (format == FileFormat::npy) return add(given.tensors, target(), parse_npy(storage()));
  if (format == FileFormat::zip) fail(describe(format), "; save it as .npy or CSV");
  if (format == FileFormat::safetensors) {
    const NamedTensors tensors = parse_safetensors(storage()).tensors;
    const auto is_named = [&](const Port& each) {
      return tensors.contains(each.name) && (port == nullptr || port == &each);
    };
    if (std::ranges::none_of(ports, is_named) && tensors.size() != 1)
      fail("it has ", tensors.size(), " tensors, and none has the name of the input");
    if (std::ranges::none_of(ports, is_named)) return add(given.tensors, target(), tensors.begin()->second);
    for (const Port& each : ports) {
      if (is_named(each) && !is_given(each)) add(given.tensors, each, tensors.at(each.name));
    }
    return;
  }
  const bool is_text = start.find('\0') == std::string::npos || format == FileFormat::utf16_text;
  if (std::optional<Audio> audio = is_text ? std::nullopt : read_audio(file, channel)) {
    given.audio.emplace(target().name, std::move(*audio));
    return;
  }
  add(given.tables, target(), read_table(file.text()));
}

}  // namespace

Tensor in_dtype_of(const Port& port, const Tensor& tensor) {
  if (tensor.dtype() == port.dtype) return tensor.contiguous();
  if (dtype_info(tensor.dtype()).kind == DTypeKind::complex)
    fail("it is complex, and input \"", port.name, "\" is ", type_of(port));
  Tensor converted = cast(tensor, port.dtype);
  const bool is_float = dtype_info(port.dtype).kind == DTypeKind::floating;
  const bool from_float = dtype_info(tensor.dtype()).kind == DTypeKind::floating;
  const auto is_kept = [&](double after, double before) {
    return is_float ? std::isinf(after) == std::isinf(before)
                    : after == before && (!from_float || std::abs(before) < 0x1p53);
  };
  if (!std::ranges::equal(cast(converted, DType::float64).values<double>(),
                          cast(tensor, DType::float64).values<double>(), is_kept))
    fail("it has values that input \"", port.name, "\", which is ", to_string(port.dtype), ", cannot hold");
  return converted;
}

std::optional<std::pair<const Port*, std::string>> split_at_port(const std::string& text,
                                                                 const std::vector<Port>& ports) {
  const Port* longest = nullptr;  // a name may itself hold "="
  for (const Port& port : ports) {
    if (text.starts_with(port.name + "=") && (longest == nullptr || port.name.size() > longest->name.size()))
      longest = &port;
  }
  if (longest == nullptr) return {};
  return {{longest, text.substr(longest->name.size() + 1)}};
}

Given read_inputs(const std::vector<std::string>& files, const std::vector<Port>& ports,
                  const std::vector<Port>& open, std::optional<int> channel) {
  Given given;
  std::vector<std::string> ordered = files;
  std::stable_partition(ordered.begin(), ordered.end(),
                        [&](const std::string& file) { return split_at_port(file, ports).has_value(); });
  for (const std::string& file : ordered) {
    const auto [port, path] = split_at_port(file, ports).value_or(std::pair(nullptr, file));
    if (port == nullptr && file.find('=') != std::string::npos && !std::filesystem::exists(path_named(file)))
      fail("the model has no input \"", file.substr(0, file.find('=')), "\"; it has ", port_names(ports));
    try {
      read_file(path, port, ports, open, channel, given);
    } catch (const Error& error) {
      fail(path, ": ", error.what());
    }
  }
  return given;
}

Tensor shaped_for(const Port& port, const Tensor& table, const Streaming& streaming) {
  const auto reshaped = [&](const Shape& shape) { return Tensor(table.storage(), shape, table.dtype()); };
  const int64_t rows = table.shape()[0];
  const int64_t columns = table.shape()[1];
  const auto refuse = [&](const char* advice) {
    fail("the table has ", rows, " rows of ", columns, " values, and input \"", port.name, "\" is ",
         type_of(port), advice);
  };
  if (const std::optional<Shape> shape = shape_of(port, streaming)) {
    if (TensorView{.shape = *shape}.numel() != table.numel()) refuse("");
    if (rows > 1 && columns > 1 && rows != columns && shape->back() == rows &&
        std::ranges::count(*shape, columns) > 0)
      refuse("; swap its rows and columns");
    // A row must fill the last axes exactly, or the columns would be mixed.
    int64_t row_size = 1;
    for (auto size = shape->rbegin(); size != shape->rend() && row_size < columns; ++size) row_size *= *size;
    if (rows > 1 && row_size != columns) refuse("");
    return reshaped(*shape);
  }
  if (!port.shape || allows(port, table.shape())) return table;
  // The rows go along one axis and the columns along a later one. A single line may lie along any.
  const size_t rank = port.shape->size();
  std::set<Shape> fitting;
  for (size_t first = 0; first < rank; ++first) {
    for (size_t second = first + (rows == 1 || columns == 1 ? 0 : 1); second < rank; ++second) {
      Shape shape(rank, 1);
      shape[first] *= rows;
      shape[second] *= columns;
      if (allows(port, shape)) fitting.insert(shape);
    }
  }
  const auto batch = std::ranges::find_if(*port.shape, is_batch) - port.shape->begin();
  if (fitting.size() > 1 && batch < std::ssize(*port.shape))
    std::erase_if(fitting, [&](const Shape& shape) { return shape[batch] > 1; });
  if (fitting.size() != 1) refuse("; give its shape with --shape");
  return reshaped(*fitting.begin());
}

void shape_tables(Given& given, const std::vector<Port>& ports, const Streaming& streaming) {
  for (const auto& [name, table] : std::exchange(given.tables, {}))
    given.tensors[name] = shaped_for(*std::ranges::find(ports, name, &Port::name), table, streaming);
}

std::vector<TensorView> views_for(const std::vector<Port>& ports, const NamedTensors& tensors) {
  std::vector<TensorView> views(ports.size());
  std::ranges::transform(ports, views.begin(),
                         [&](const Port& port) { return view_of(tensors.at(port.name)); });
  return views;
}

bool runs_by_frame(const Model& model) {
  const Streaming& streaming = model.streaming();
  return !streaming.state.empty() || !streaming.time.empty() ||
         (streaming.framing && streaming.framing->window > 0);
}

std::vector<Port> open_ports(const Model& model) {
  std::vector<Port> ports = model.inputs();
  std::erase_if(ports, [&](const Port& port) {
    return model.streaming().state.contains(port.name) || model.streaming().fixed.contains(port.name);
  });
  return ports;
}

std::optional<Shape> shape_of(const Port& port, const Streaming& streaming) {
  if (streaming.shapes.contains(port.name)) return streaming.shapes.at(port.name);
  if (!port.shape || std::ranges::any_of(*port.shape, &SymbolicSize::index)) return {};
  Shape shape;
  for (const SymbolicSize& size : *port.shape) shape.push_back(std::get<0>(size));
  return shape;
}

void make_up(const std::vector<Port>& ports, const Streaming& streaming, NamedTensors& tensors) {
  Generator generator(0);
  for (const Port& port : ports) {
    if (tensors.contains(port.name)) continue;
    const Shape shape = shape_of(port, streaming).value_or(default_shape(port, streaming));
    if (!shape_of(port, streaming))
      std::cerr << printable(joined("rondel: taking ", port.name, " as ", shape_text(shape),
                                    "; change that with --shape"))
                << '\n';
    const bool is_float = dtype_info(port.dtype).kind == DTypeKind::floating;
    if (!is_float)
      std::cerr << printable(joined("rondel: taking ", port.name, " as zeros; change that with --fix"))
                << '\n';
    tensors[port.name] =
        is_float ? cast(generator.draw(Uniform{}, shape), port.dtype) : Tensor::zeros(shape, port.dtype);
  }
}

}  // namespace rondel::cli
