// Making an AudioStream: how the model's inputs and outputs hold audio, and the latency that follows.
#include <bit>

#include "rondel/internal/arguments.h"
#include "runtime/audio_stream_data.h"
#include "runtime/causal_stream.h"
#include "runtime/frame_stream.h"

namespace rondel {
namespace {

constexpr int64_t kMostBlock = 1 << 20;

void check_holds_audio(const Port& port, bool takes_spectra) {
  if (plan::is_floating(port.dtype) || (port.dtype == DType::int16 && !takes_spectra)) return;
  fail(excerpt(port.name), " is ", to_string(port.dtype),
       takes_spectra ? ", and spectra need floats" : ", and audio needs floats or int16");
}

// Along a single axis, the two parts of a spectrum might alternate or come in halves.
void check_parts(const Port& port, const Shape& frame) {
  if (std::ranges::count(frame, 2) == 0)
    fail(excerpt(port.name), " is ", bracketed(frame),
         " a frame, which does not show where the real and imaginary parts are; give them an axis of size 2");
}

}  // namespace

AudioStreamData::AudioStreamData(const Model& model, const AudioOptions& options)
    : stream(model, options.stream), max_block_(options.max_block), on_step_(options.on_step) {
  if (max_block_ < 1 || max_block_ > kMostBlock)
    fail("max_block is ", max_block_, ", expected 1 to ", kMostBlock);
  const Streaming& streaming = StreamData::of(stream).streaming;
  framing_ = streaming.framing.value_or(Framing());
  is_by_sample_ = framing_.window == 0;
  if (is_by_sample_ && streaming.time.empty())
    fail(
        "the model needs a time axis (time=, --time), or a window and a hop (framing=, --window), to take "
        "audio");
  if (is_by_sample_) framing_.window = framing_.hop = 1;
  add_inputs();
  if (!framing_.stft.empty())
    spectra_.emplace(framing_);  // after the checks, as a long window takes much memory

  const std::vector<Port>& ports = stream.outputs();
  for (const std::string& name : options.outputs.value_or(std::vector<std::string>()))
    add_output(port_index(ports, name, "output"), true);
  for (size_t k = 0; !options.outputs && k < ports.size(); ++k) add_output(k, false);

  longest_tail += latency;
  ring_size_ = static_cast<int64_t>(std::bit_ceil(
      static_cast<uint64_t>(2 * (framing_.window + framing_.context) + longest_tail + max_block_)));
  samples.resize((inputs_.size() + 2 * outputs_.size()) * ring_size_);
  counts.resize(kFirstMade + outputs_.size());
  loaded_counts = counts;
  window_.resize(framing_.window);
  frame_room_ = is_by_sample_ ? max_block_ : framing_.window + 2;
  frames_.resize((inputs_.size() + 1) * frame_room_);
}

void AudioStreamData::add_inputs() {
  StreamData& data = StreamData::of(stream);
  if (data.inputs.empty()) fail("the model has no input that is neither state nor fixed");
  const bool takes_spectra = !framing_.stft.empty();
  const int64_t bins = Spectra::bins_of(framing_);
  ByName<Shape> largest;
  for (Port port : data.inputs) {
    check_holds_audio(port, takes_spectra);
    Input& input = inputs_.emplace_back(Input{port.dtype, {}, {}});
    if (data.streaming.time.contains(port.name)) input.time_axis = data.streaming.time.at(port.name);
    if (!data.streaming.time.empty() && !input.time_axis)
      fail("input ", excerpt(port.name), " has no time axis, so it must be fixed");
    const Port declared = port;
    if (input.time_axis && !port.shape)
      fail("the shape of input ", excerpt(port.name), " is not known; give it in shapes= (--shape)");
    if (input.time_axis) (*port.shape)[*input.time_axis] = 1;
    size_audio_frame(port, framing_, data.streaming.time.empty() ? data.state_ports : std::vector<Port>());
    input.shape = *fixed_shape(port);

    const int64_t count = plan::product_of(input.shape);
    if (is_by_sample_ && count != 1)
      fail("input ", excerpt(port.name), " is ", type_of(declared), ", and audio has one value at a time");
    if (!takes_spectra && count != framing_.window)
      fail("the window has ", framing_.window, " samples, and the model takes ", bracketed(input.shape));
    if (takes_spectra && count != bins && count != 2 * bins)
      fail("the window gives ", bins, " complex bins or magnitudes, and the model takes ",
           bracketed(input.shape));
    if (takes_spectra && count != bins) check_parts(port, input.shape);
    if (is_by_sample_) input.shape[*input.time_axis] = max_block_;
    if (input.dtype != DType::float32) input.converted.fit(input.dtype, input.shape);
    largest[input_names.emplace_back(port.name)] = input.shape;
  }
  for (const Input& input : inputs_) views_.push_back({nullptr, input.dtype, input.shape});
  if (!data.streaming.time.empty()) data.reserve(largest);
  data.prepare(views_);
}

void AudioStreamData::add_output(size_t index, bool is_asked_for) {
  const StreamData& data = StreamData::of(stream);
  const Port& port = data.outputs[index];
  const auto refuse = [&](const auto&... why) {
    if (is_asked_for) fail("output ", excerpt(port.name), ": ", why...);
  };
  const Slot& slot = data.slots[data.output_places[index]];
  Output output{index, slot.data != nullptr ? slot.shape : fixed_shape(port).value_or(Shape{0}), {}, 0};
  int64_t lag = 0;  // in frames
  int64_t extra = 0;
  if (const auto* const causal = dynamic_cast<const CausalStream*>(&data)) {
    const auto& place = causal->conversion().outputs[index];
    if (!place) return refuse("it has no time axis, so it is not audio");
    const auto& [ready, total] = causal->conversion().timelines[place->timeline];
    if (!total.grows_as(causal->conversion().timelines[0].total))
      return refuse("it has another rate than the input, so it is not audio");
    output.shape[*(output.time_axis = place->axis)] = 1;
    const auto [period, start] = ready.repetition() | total.repetition();
    for (int64_t frames = 0; frames < start + period; ++frames) {
      lag = std::max(lag, frames - ready(frames));
      extra = std::max(extra, total(frames) - frames);
    }
  }

  const int64_t count = plan::product_of(output.shape);
  if (spectra_ ? count != 2 * spectra_->bins() : count != framing_.hop && count != framing_.window) {
    const std::string expected =
        spectra_ ? std::to_string(spectra_->bins()) + " complex bins"
                 : std::to_string(framing_.hop) + " or " + std::to_string(framing_.window) + " samples";
    return refuse("it is ", bracketed(output.shape), " a frame, which is not audio: expected ",
                  is_by_sample_ ? "one sample" : expected);
  }
  if (framing_.stft.ends_with("hann") && 4 * framing_.hop > 3 * framing_.window)
    return refuse("frames of this window need a hop of at most ", 3 * framing_.window / 4,
                  " to be joined again");
  if (!is_asked_for && !plan::is_floating(port.dtype) && port.dtype != DType::int16) return;
  check_holds_audio(port, spectra_.has_value());
  if (spectra_) check_parts(port, output.shape);
  output.length = spectra_ ? framing_.window : count;
  // A sample is whole once the last frame that covers it has come. The first frame may wait for its
  // reflection.
  latency =
      std::max(latency, std::max(output.length - 1, spectra_ ? framing_.context : 0) + lag * framing_.hop);
  longest_tail = std::max(longest_tail, extra * framing_.hop);
  outputs_.push_back(std::move(output));
  output_names.push_back(port.name);
}

}  // namespace rondel
