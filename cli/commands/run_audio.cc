// Running a model on audio files.
#include <cmath>
#include <iostream>

#include "commands/run.h"
#include "rondel/audio_stream.h"
#include "rondel/cast.h"
#include "rondel/internal/arguments.h"
#include "rondel/internal/dtype_info.h"
#include "support/escape.h"
#include "support/progress.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// The value of a full-scale sample. Float ports take samples from -1 to 1, and int16 ones the whole of their
// range. For other integers there is no convention to go by.
float full_scale(const std::string& port, DType dtype) {
  if (dtype != DType::int16 && dtype_info(dtype).kind != DTypeKind::floating)
    fail('"', port, "\" is ", to_string(dtype), ", and audio needs floats or int16");
  return dtype == DType::int16 ? kInt16Scale : 1;
}

// Converts samples to the port's dtype. For int16, `samples` is scaled in place.
Tensor samples_for(const Port& port, const Tensor& samples) {
  if (full_scale(port.name, port.dtype) != 1) scale_to_int16(samples.values(), port.name);
  return port.dtype == DType::float32 ? samples : cast(samples, port.dtype);
}

Tensor samples_from(const std::string& port, const Tensor& output) {
  const float scale = full_scale(port, output.dtype());
  Tensor samples = cast(output, DType::float32);
  for (float& sample : samples.values()) sample /= scale;
  return samples;
}

// The audio inputs at the model's rate, and the way back for its outputs.
struct Clips {
  Clips(const Flags& flags, const Model& model, const Given& given)
      : rate(static_cast<int>(model.streaming().framing.value_or(Framing()).rate)),
        first(given.audio.begin()->second) {
    if (rate == 0)
      fail("the model does not record the sample rate that it was made for; give that with --rate");
    for (const auto& [name, audio] : given.audio) {
      if (audio.rate != rate && !flags.resample)
        fail("the audio has a sample rate of ", audio.rate, " Hz, and the model takes ", rate,
             " Hz; add --resample");
      size = std::max(size, inputs.emplace(name, resampled(audio, rate)).first->second.size());
    }
    if (flags.loudness) {
      const std::optional<double> own =
          model.metadata().contains("loudness") ? number_in(model.metadata().at("loudness")) : std::nullopt;
      if (!own) fail("--loudness needs a model that records its loudness, as most .nam files do");
      gain = static_cast<float>(std::pow(10, (*flags.loudness - *own) / 20));
    }
  }

  Audio blank() const { return {rate, first.encoding}; }
  void append(Audio& output, std::span<float> samples) const {
    for (float& sample : samples) sample *= gain;
    output.append(samples);
  }
  // At the file's rate. An output as long as its input stays so, whatever the two resamplings rounded.
  Audio restored(const Audio& output) const {
    Audio audio = resampled(output, first.rate);
    if (first.rate == rate || output.size() != inputs.begin()->second.size()) return audio;
    audio.append(std::vector<float>(std::max<int64_t>(first.size() - audio.size(), 0)));
    audio.floats = audio.floats.part(0, first.floats.size());
    return audio;
  }

  int rate;
  Audio first;  // as it was read
  ByName<Audio> inputs;
  int64_t size = 0;  // of the longest
  float gain = 1;
};

// Collects one output's values at each step.
struct Collected {
  void add(const TensorView& result, const Port& port) {
    if (count > 0 && !time_axis && !std::ranges::equal(result.shape, shape))
      fail("output \"", port.name, "\" changes its shape at frame ", count);
    shape.assign(result.shape.begin(), result.shape.end());
    ++count;
    if (time_axis) return pieces.push_back(result.clone());
    const auto* const first = static_cast<const std::byte*>(result.data);
    if (!is_stacked) bytes.clear();
    bytes.insert(bytes.end(), first, first + result.nbytes());
  }

  Tensor all(const Port& port) {
    if (time_axis && !pieces.empty()) return joined_along(pieces, *time_axis);
    if (count == 0) shape = shape_with(port, is_stacked ? 1 : 0);
    if (is_stacked) shape.insert(shape.begin(), count);
    return {Storage::from_buffer(bytes), shape, port.dtype};
  }

  bool is_stacked;                   // the steps go along a new first axis
  std::optional<int64_t> time_axis;  // with neither, only the last step counts
  int64_t count = 0;
  Shape shape = {};
  std::vector<std::byte> bytes = {};
  std::vector<Tensor> pieces = {};
};

}  // namespace

void run_on_audio(const Flags& flags, const Model& model, const Given& given, const Prepare& prepare) {
  const Clips clips(flags, model, given);
  const bool by_frame = model.streaming().time.empty();
  std::vector<Port> ports = model.outputs();
  for (const auto& carried : model.streaming().state)
    std::erase_if(ports, [&](const Port& port) { return port.name == carried.second; });
  const Delivery delivery = prepare(ports, by_frame);

  std::vector<Collected> collected;
  const auto collect = [&](std::span<const TensorView> results) {
    for (size_t k = 0; k < collected.size(); ++k) collected[k].add(results[k], ports[k]);
  };
  AudioOptions options{stream_options(flags, model, given, true), kAudioBlock, delivery.audio, collect};
  for (const Port& port : open_ports(model)) {
    if (!clips.inputs.contains(port.name) && !options.stream.streaming.fixed.contains(port.name))
      fail("input \"", port.name,
           "\" is missing; each input that is neither state nor fixed needs audio or a value");
  }
  AudioStream stream(model, options);
  if (stream.inputs().size() != clips.inputs.size()) fail("an input that is state or fixed cannot be audio");
  if (!flags.load_state.empty()) stream.set_state(loaded_state(flags));
  for (const std::optional<int64_t> axis : stream.stream().time_axes()) {
    if (delivery.wants_tensors) collected.push_back({by_frame, axis});
  }
  for (const auto& [name, audio] : clips.inputs) {
    if (audio.size() < clips.size)
      std::cerr << printable(joined("rondel: adding ", clips.size - audio.size(), " samples of silence to ",
                                    name, ", which is shorter"))
                << '\n';
  }

  std::vector<Audio> made(delivery.audio.size(), clips.blank());
  std::vector<std::vector<float>> blocks(made.size(),
                                         std::vector<float>(std::max(Audio::kBlock, stream.longest_tail())));
  std::vector<float*> outputs;
  outputs.reserve(blocks.size());
  for (std::vector<float>& block : blocks) outputs.push_back(block.data());
  int64_t late = std::max<int64_t>(stream.latency() - stream.position(), 0);  // zeros that are still to come
  const auto take = [&](int64_t count) {
    const int64_t skipped = std::min(late, count);
    for (size_t k = 0; k < made.size(); ++k)
      clips.append(made[k], {outputs[k] + skipped, outputs[k] + count});
    late -= skipped;
  };
  Progress progress(clips.size, "samples");
  for (int64_t first = 0; first < clips.size; first += Audio::kBlock) {
    progress.show(first);
    const int64_t count = std::min(Audio::kBlock, clips.size - first);
    std::vector<std::vector<float>> channels;
    std::vector<const float*> inputs;
    for (const std::string& name : stream.inputs()) {
      channels.push_back(clips.inputs.at(name).read(first));
      channels.back().resize(count);
      inputs.push_back(channels.back().data());
    }
    stream.process(inputs, outputs, count);
    take(count);
  }
  if (flags.save_state.empty()) take(stream.finish(outputs));
  progress.clear();

  const auto to_audio = [&](const std::string& name) {
    return clips.restored(made[std::ranges::find(delivery.audio, name) - delivery.audio.begin()]);
  };
  Results results{ports,
                  {},
                  by_frame,
                  by_frame ? static_cast<double>(model.streaming().framing->hop) / clips.rate : 0,
                  to_audio};
  for (size_t k = 0; k < collected.size(); ++k) results.tensors.push_back(collected[k].all(ports[k]));
  keep_state(flags, model, stream.state(), results);
  delivery.deliver(results);
}

void run_once_on_audio(const Flags& flags, const Model& model, Given given, const Prepare& prepare) {
  const Clips clips(flags, model, given);
  for (const auto& [name, audio] : clips.inputs) {
    const std::vector<float> samples = audio.read(0, audio.size());
    given.tables[name] = samples_for(*std::ranges::find(model.inputs(), name, &Port::name),
                                     Tensor::borrow(samples.data(), {1, audio.size()}).clone());
  }
  run_once(model, std::move(given), prepare, [&](const std::string& name, const Tensor& output) {
    const Tensor clip = samples_from(name, output).clone();
    if (clip.numel() > 1 && std::ranges::max(clip.shape()) != clip.numel())
      fail("it is ", shape_text(clip.shape()), ", which is not one channel of audio");
    Audio audio = clips.blank();
    clips.append(audio, clip.values());
    return clips.restored(audio);
  });
}

}  // namespace rondel::cli
