#include "commands/run.h"

#include <algorithm>
#include <cmath>

#include "audio/spectra.h"
#include "rondel/cast.h"
#include "rondel/internal/arguments.h"
#include "rondel/internal/dtype_info.h"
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

// The value of a full-scale sample. Float ports take samples from -1 to 1, and int16 ones the whole of their
// range. For other integers there is no convention to go by.
float full_scale(const std::string& port, DType dtype) {
  if (dtype != DType::int16 && dtype_info(dtype).kind != DTypeKind::floating)
    fail('"', port, "\" is ", to_string(dtype), ", and audio needs floats or int16");
  return dtype == DType::int16 ? 32768 : 1;
}

// Converts samples to the port's dtype. For int16, `samples` is scaled in place.
Tensor samples_for(const Port& port, const Tensor& samples) {
  const float scale = full_scale(port.name, port.dtype);
  for (float& sample : port.dtype == DType::int16 ? samples.values() : std::span<float>()) {
    if (std::abs(sample) > 1)
      fail("the audio reaches ", sample, " times full scale, which input \"", port.name, "\" cannot hold");
    sample = std::min(std::nearbyint(sample * scale), scale - 1);
  }
  return port.dtype == DType::float32 ? samples : cast(samples, port.dtype);
}

Tensor samples_from(const std::string& port, const Tensor& output) {
  const float scale = full_scale(port, output.dtype());
  Tensor samples = cast(output, DType::float32);
  for (float& sample : samples.values()) sample /= scale;
  return samples;
}

// Makes a stream from the given inputs. One that is state gives the initial state. One that the model fixes,
// or with `fixes_all` any other, is fixed at its given value.
Stream open_stream(const Flags& flags, const Model& model, const Given& given, bool fixes_all) {
  const Streaming& streaming = model.streaming();
  StreamOptions options{.threads = std::max(flags.threads, 1)};
  NamedTensors start;
  for (const Port& port : model.inputs()) {
    const bool is_state = streaming.state.contains(port.name);
    if (!is_state && !fixes_all && !streaming.fixed.contains(port.name)) continue;
    NamedTensors& values = is_state ? start : options.streaming.fixed;
    if (given.tensors.contains(port.name)) values[port.name] = given.tensors.at(port.name);
    if (given.tables.contains(port.name))
      values[port.name] = shaped_for(port, given.tables.at(port.name), streaming);
  }
  Stream stream(model, options);
  stream.set_state(start);
  return stream;
}

void run_on_audio(const Flags& flags, const Model& model, const Given& given, const Prepare& prepare) {
  const Framing& framing = *model.streaming().framing;
  const Audio& audio = *given.audio;
  Stream stream = open_stream(flags, model, given, true);
  if (stream.inputs().size() != 1 || stream.inputs()[0].name != given.audio_input)
    fail("the audio must be the only input that is neither state nor fixed, and those are: ",
         port_names(stream.inputs()));
  const Deliver deliver = prepare(stream.outputs(), true);
  const Port& port = stream.inputs()[0];
  const Shape shape = *shape_of(port, {});
  if (!framing.stft.empty() && dtype_info(port.dtype).kind != DTypeKind::floating)
    fail("input \"", port.name, "\" is ", to_string(port.dtype), ", and spectra need floats");
  const Framer framer(framing, shape, audio.samples);
  const std::vector<Tensor> outputs =
      run_in_pieces(stream, framer.overlapping_frames(), [&](int64_t first, int64_t count) {
        Shape piece_shape = shape;
        piece_shape.insert(piece_shape.begin(), count);
        const Tensor piece = Tensor::empty(piece_shape);
        for (int64_t i = 0; i < count; ++i) framer.cut(first + i, frames_of(piece, i, 1).values());
        return std::vector{samples_for(port, piece)};
      });
  const auto to_audio = [&](const std::string& name) {
    const Tensor& frames =
        outputs[std::ranges::find(stream.outputs(), name, &Port::name) - stream.outputs().begin()];
    return Audio{framer.joined_clip(samples_from(name, frames)), audio.rate, audio.encoding};
  };
  Results results{stream.outputs(), {}, true, static_cast<double>(framing.hop) / audio.rate, to_audio};
  for (const Tensor& output : outputs) results.tensors.push_back(frames_of(output, 0, framer.frames()));
  deliver(results);
}

// Streams tables and arrays. Each row of a table is a frame; an array is one frame, or has a first axis of
// frames.
void run_on_frames(const Flags& flags, const Model& model, const Given& given, const Prepare& prepare) {
  Stream stream = open_stream(flags, model, given, false);
  const Deliver deliver = prepare(stream.outputs(), true);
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
  const Results results{stream.outputs(), run_in_pieces(stream, inputs[0].shape()[0], next), true};
  deliver(results);
}

void run_once(const Model& model, Given& given, const Prepare& prepare) {
  const Deliver deliver = prepare(model.outputs(), false);
  Results results{model.outputs(), {}};
  NamedTensors outputs;
  if (given.audio) {
    const Port& port = *std::ranges::find(model.inputs(), given.audio_input, &Port::name);
    given.tables[port.name] =
        samples_for(port, Tensor::borrow(given.audio->samples.data(), {1, std::ssize(given.audio->samples)}));
    results.to_audio = [&](const std::string& name) {
      const Tensor clip = samples_from(name, outputs.at(name));
      if (clip.numel() > 1 && std::ranges::max(clip.shape()) != clip.numel())
        fail("it is ", shape_text(clip.shape()), ", which is not one channel of audio");
      return Audio{{clip.data(), clip.data() + clip.numel()}, given.audio->rate, given.audio->encoding};
    };
  }
  shape_tables(given, model.inputs(), model.streaming());
  outputs = model.run(given.tensors);
  for (const Port& port : model.outputs()) results.tensors.push_back(outputs.at(port.name));
  deliver(results);
}

}  // namespace

void run_on(const Flags& flags, const Model& model, Given given, const Prepare& prepare) {
  const Streaming& streaming = model.streaming();
  const Framing framing = streaming.framing.value_or(Framing());
  if (given.audio && framing.rate == 0)
    fail("the model does not record the sample rate that it was made for; give that with --rate");
  if (given.audio && given.audio->rate != framing.rate)
    fail("the audio has a sample rate of ", given.audio->rate, " Hz, and the model takes ", framing.rate,
         " Hz; resample it first");
  if (given.audio && framing.window > 0) return run_on_audio(flags, model, given, prepare);
  if (streaming.state.empty()) return run_once(model, given, prepare);
  if (given.audio) fail("the model has state, so the audio must be cut into frames: give --window and --hop");
  run_on_frames(flags, model, given, prepare);
}

void run(const Flags& flags) {
  const Model model = open_model(flags);
  if (run_forecast(flags, model)) return;
  run_on(flags, model, read_inputs(flags.inputs, model.inputs(), open_ports(model), flags.channel),
         [&](const std::vector<Port>& ports, bool by_frame) {
           return [destinations = destinations_of(flags, ports, by_frame)](const Results& results) {
             for (const Destination& destination : destinations) write_results(results, destination);
           };
         });
}

}  // namespace rondel::cli
