// Streaming tables and arrays, and the state that a stream starts from and ends in.
#include <algorithm>

#include "commands/run.h"
#include "rondel/internal/arguments.h"
#include "rondel/internal/file_bytes.h"
#include "support/files.h"
#include "support/progress.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

constexpr int64_t kFramesAtOnce = 64;

// Streams all the frames, kFramesAtOnce at a time, and stacks the outputs. next(first, count) gives that many
// frames of each input.
std::vector<Tensor> run_in_pieces(Stream& stream, int64_t frames,
                                  const std::function<std::vector<Tensor>(int64_t, int64_t)>& next) {
  Progress progress(frames, "frames");
  std::vector<Tensor> all;
  for (int64_t first = 0; first < std::max<int64_t>(frames, 1); first += kFramesAtOnce) {
    progress.show(first);
    const std::vector<Tensor> inputs = next(first, std::min(kFramesAtOnce, frames - first));
    std::vector<TensorView> views(inputs.size());
    std::ranges::transform(inputs, views.begin(), view_of);
    const std::vector<Tensor> piece = stream.run_frames(views);
    for (size_t k = 0; k < piece.size(); ++k) {
      Shape shape = piece[k].shape();
      shape[0] = frames;
      if (first == 0) all.push_back(Tensor::empty(shape, piece[k].dtype()));
      if (shape != all[k].shape())
        fail("output \"", stream.outputs()[k].name, "\" changes its shape at frame ", first);
      Tensor(all[k].storage(), piece[k].shape(), piece[k].dtype(), all[k].strides(),
             first * all[k].strides()[0])
          .copy_from(piece[k]);
    }
  }
  return all;
}

Tensor frames_of(const Tensor& all, int64_t first, int64_t count) {
  Shape shape = all.shape();
  shape[0] = count;
  return {all.storage(), shape, all.dtype(), all.strides(), all.offset() + first * all.strides()[0]};
}

// Lays an array whose first axis is the frames along the time axis of a port, with 1 for its other open
// sizes. Returns nothing if a frame does not fit the port.
std::optional<Tensor> frames_along(const Port& port, int64_t axis, const Tensor& frames) {
  if (!port.shape || frames.shape().empty()) return {};
  Shape shape = shape_with(port, 1);
  shape[axis] = 1;
  const Tensor frame = Tensor::empty(shape, frames.dtype());
  Shape given(frames.shape().begin() + 1, frames.shape().end());
  Shape wanted = shape;
  std::erase(given, 1);
  std::erase(wanted, 1);
  if (given != wanted && given != Shape{frame.numel()}) return {};
  Shape strides = frame.strides();
  shape[axis] = frames.shape()[0];
  strides[axis] = frame.numel();
  return Tensor(frames.storage(), shape, frames.dtype(), strides, frames.offset()).contiguous();
}

Stream open_stream(const Flags& flags, const Model& model, const Given& given) {
  Stream stream(model, stream_options(flags, model, given, false));
  stream.set_state(loaded_state(flags));
  return stream;
}

}  // namespace

StreamOptions stream_options(const Flags& flags, const Model& model, const Given& given, bool fixes_all) {
  const Streaming& streaming = model.streaming();
  StreamOptions options{.threads = std::max(flags.threads, 1)};
  for (const Port& port : model.inputs()) {
    const bool is_state = streaming.state.contains(port.name);
    if (!is_state && !fixes_all && !streaming.fixed.contains(port.name)) continue;
    NamedTensors& values = is_state ? options.streaming.initial : options.streaming.fixed;
    if (given.tensors.contains(port.name)) values[port.name] = given.tensors.at(port.name);
    if (given.tables.contains(port.name))
      values[port.name] = shaped_for(port, given.tables.at(port.name), streaming);
    if (is_state && values.contains(port.name))
      options.streaming.shapes[port.name] = values[port.name].shape();
  }
  if (!flags.load_state.empty() && !options.streaming.initial.empty())
    fail("the state is given twice: as an input, and by --load-state");
  return options;
}

NamedTensors loaded_state(const Flags& flags) {
  if (flags.load_state.empty()) return {};
  try {
    // It may be replaced by --save-state.
    const std::string bytes = read_all(flags.load_state, kStateUse);
    return parse_safetensors(Storage::from_buffer(std::as_bytes(std::span(bytes)))).tensors;
  } catch (const Error& error) {
    fail(flags.load_state, ": ", error.what());
  }
}

void keep_state(const Flags& flags, const Model& model, const NamedTensors& state, Results& results) {
  for (const auto& [input, output] : model.streaming().state) {
    if (state.contains(input)) results.final_state[output] = state.at(input);
  }
  if (!flags.save_state.empty()) results.saved_state = state;
}

Tensor joined_along(const std::vector<Tensor>& pieces, int64_t axis) {
  Shape shape = pieces.at(0).shape();
  shape[axis] = 0;
  for (const Tensor& piece : pieces) shape[axis] += piece.shape()[axis];
  Tensor all = Tensor::empty(shape, pieces[0].dtype());
  int64_t done = 0;
  for (const Tensor& piece : pieces) {
    if (piece.numel() > 0)
      Tensor(all.storage(), piece.shape(), all.dtype(), all.strides(), done * all.strides()[axis])
          .copy_from(piece);
    done += piece.shape()[axis];
  }
  return all;
}

// Each row of a table is a frame; an array is one frame, or has a first axis of
// frames.
void run_on_frames(const Flags& flags, const Model& model, const Given& given, const Prepare& prepare) {
  Stream stream = open_stream(flags, model, given);
  const Delivery delivery = prepare(stream.outputs(), true);
  std::vector<Tensor> inputs;
  for (const Port& port : stream.inputs()) {
    const bool is_table = given.tables.contains(port.name);
    if (!is_table && !given.tensors.contains(port.name))
      fail("input \"", port.name, "\" is missing, expected ", type_of(port));
    const Tensor& tensor = (is_table ? given.tables : given.tensors).at(port.name);
    Shape shape =
        is_table ? shaped_for(port, frames_of(tensor, 0, 1), model.streaming()).shape() : tensor.shape();
    const bool has_rank = port.shape && shape.size() == port.shape->size();
    if (!is_table && port.shape && shape.size() < port.shape->size())
      fail("input \"", port.name, "\" is ", shape_text(shape), ", expected frames of ", type_of(port));
    // Frames may also take the place of a first axis of 1.
    const bool has_frames = !is_table && has_rank && !shape.empty() && (*port.shape)[0] == SymbolicSize(1);
    if (is_table) {
      shape.insert(shape.begin(), tensor.shape()[0]);
    } else if (has_frames) {
      shape.insert(shape.begin() + 1, 1);
    } else if (has_rank || shape.empty()) {
      shape.insert(shape.begin(), 1);
    }
    inputs.emplace_back(tensor.storage(), shape, tensor.dtype());
    if (shape[0] != inputs[0].shape()[0])
      fail("input \"", port.name, "\" has ", shape[0], " frames, expected ", inputs[0].shape()[0],
           " as the first has");
  }
  if (inputs.empty()) fail("the model has no input that is neither state nor fixed");
  const auto next = [&](int64_t first, int64_t count) {
    std::vector<Tensor> pieces(inputs.size());
    std::ranges::transform(inputs, pieces.begin(),
                           [&](const Tensor& input) { return frames_of(input, first, count); });
    return pieces;
  };
  Results results{stream.outputs(), run_in_pieces(stream, inputs[0].shape()[0], next), true};
  keep_state(flags, model, stream.state(), results);
  delivery.deliver(results);
}

// The inputs are whole clips, and so are the outputs. A table, or an array with too few axes, has a row for
// each frame.
void run_along_time(const Flags& flags, const Model& model, Given given, const Prepare& prepare) {
  Stream stream = open_stream(flags, model, given);
  const Delivery delivery = prepare(stream.outputs(), false);
  Streaming without_blocks = model.streaming();
  for (const auto& [name, axis] : model.streaming().time) {
    without_blocks.shapes.erase(name);
    const Port& port = *std::ranges::find(model.inputs(), name, &Port::name);
    const bool is_table = given.tables.contains(name);
    const bool lacks_axes = given.tensors.contains(name) && port.shape &&
                            given.tensors.at(name).shape().size() < port.shape->size();
    if (!is_table && !lacks_axes) continue;
    if (const std::optional<Tensor> clip =
            frames_along(port, axis, (is_table ? given.tables : given.tensors).at(name))) {
      given.tensors[name] = *clip;
      given.tables.erase(name);
    }
  }
  std::erase_if(given.tables, [&](const auto& table) {
    return std::ranges::count(stream.inputs(), table.first, &Port::name) == 0;
  });
  shape_tables(given, stream.inputs(), without_blocks);
  for (const Port& port : stream.inputs()) {
    if (!given.tensors.contains(port.name))
      fail("input \"", port.name, "\" is missing, expected ", type_of(port));
  }
  Results results{stream.outputs(), {}};
  for (const TensorView& output : stream.step(views_for(stream.inputs(), given.tensors)))
    results.tensors.push_back(output.clone());
  keep_state(flags, model, stream.state(), results);
  if (flags.save_state.empty()) {
    const std::span<const TensorView> rest = stream.flush();
    for (size_t k = 0; k < rest.size(); ++k) {
      const std::optional<int64_t> axis = stream.time_axes()[k];
      results.tensors[k] =
          axis ? joined_along({results.tensors[k], rest[k].clone()}, *axis) : rest[k].clone();
    }
  }
  delivery.deliver(results);
}

}  // namespace rondel::cli
