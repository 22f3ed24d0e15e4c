#include <cmath>

#include "rondel/internal/arguments.h"
#include "runtime/audio_stream_data.h"
#include "runtime/state_bytes.h"

namespace rondel {
namespace {

constexpr const char* kCountsName = "rondel.audio.counts";
constexpr const char* kSamplesName = "rondel.audio.samples";

}  // namespace

void scale_to_int16(std::span<float> samples, std::string_view input) {
  for (float& sample : samples) {
    if (std::abs(sample) > 1)
      fail("the audio reaches ", std::abs(sample), " times full scale, which input ", excerpt(input),
           " cannot hold");
    sample = std::min(std::nearbyint(sample * kInt16Scale), kInt16Scale - 1);
  }
}

void AudioStreamData::check_channels(size_t inputs, size_t outputs) const {
  if (inputs != inputs_.size() || outputs != outputs_.size())
    fail("the stream has ", inputs_.size(), " audio inputs and ", outputs_.size(), " outputs, and ", inputs,
         " and ", outputs, " are given");
}

float AudioStreamData::sample(size_t input, int64_t position) {
  const int64_t size = counts[kTaken];
  if (position >= 0 && position < size) return at(input, position);
  if (!spectra_ || size < 2) return 0;
  const int64_t phase = std::abs(position) % (2 * size - 2);
  return at(input, phase < size ? phase : 2 * size - 2 - phase);
}

int64_t AudioStreamData::samples_needed() const {
  return std::max(counts[kSteps] * framing_.hop - framing_.context + framing_.window,
                  spectra_ ? framing_.context + 1 : 0);
}

void AudioStreamData::step(int64_t frames, bool is_reported) {
  const int64_t first = counts[kSteps] * framing_.hop - framing_.context;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Input& input = inputs_[i];
    if (is_by_sample_) input.shape[*input.time_axis] = frames;
    const std::span<float> values(frames_.data() + i * frame_room_, views_[i].numel());
    const std::span<float> cut = spectra_ ? window_ : values;
    for (size_t k = 0; k < cut.size(); ++k) cut[k] = sample(i, first + static_cast<int64_t>(k));
    if (spectra_) spectra_->analyse(cut.data(), input.shape, values.data());
    views_[i].data = values.data();
    if (input.dtype == DType::float32) continue;
    if (input.dtype == DType::int16) scale_to_int16(values, input_names[i]);
    cast_values(DType::float32, reinterpret_cast<std::byte*>(values.data()), std::ssize(values), input.dtype,
                input.converted.data);
    views_[i].data = input.converted.data;
  }
  const std::span<const TensorView> results = stream.step(views_);
  counts[kSteps] += frames;
  add_results(results);
  if (on_step_ && is_reported) on_step_(results);
}

void AudioStreamData::add_results(std::span<const TensorView> results) {
  float* const frame = frames_.data() + inputs_.size() * frame_room_;
  for (size_t k = 0; k < outputs_.size(); ++k) {
    const Output& output = outputs_[k];
    const TensorView& result = results[output.index];
    const auto* const values = static_cast<const std::byte*>(result.data);
    const int64_t size = item_size(result.dtype);
    const auto convert = [&](int64_t from, int64_t count, float* to) {
      cast_values(result.dtype, values + from * size, count, DType::float32,
                  reinterpret_cast<std::byte*>(to));
      for (int64_t i = 0; result.dtype == DType::int16 && i < count; ++i) to[i] /= kInt16Scale;
    };
    const int64_t frames = output.time_axis ? result.shape[*output.time_axis] : 1;
    const int64_t count = plan::product_of(output.shape);
    if (result.numel() != frames * count) fail("output ", excerpt(output_names[k]), " changes its shape");
    for (int64_t done = 0; is_by_sample_ && done < frames; done += frame_room_) {
      const int64_t piece = std::min(frame_room_, frames - done);
      convert(done, piece, frame);
      for (int64_t i = 0; i < piece; ++i) at(inputs_.size() + 2 * k, counts[kFirstMade + k]++) = frame[i];
    }
    const int64_t inner =
        output.time_axis ? plan::product_of(result.shape.subspan(*output.time_axis + 1)) : count;
    for (int64_t index = 0; !is_by_sample_ && index < frames; ++index) {
      for (int64_t outer = 0; outer < count / inner; ++outer)
        convert((outer * frames + index) * inner, inner, frame + outer * inner);
      add_frame(k, frame);
    }
  }
}

// Overlap-add. Spectra are weighted by the taper again, and divided by the sum of its squares.
void AudioStreamData::add_frame(size_t output, const float* frame) {
  const int64_t length = outputs_[output].length;
  if (spectra_) frame = spectra_->synthesise(frame, outputs_[output].shape).data();
  const int64_t first =
      counts[kFirstMade + output]++ * framing_.hop - framing_.context + framing_.window - length;
  const size_t ring = inputs_.size() + 2 * output;
  for (int64_t i = std::max<int64_t>(-first, 0); i < length; ++i) {
    at(ring, first + i) += frame[i];
    if (spectra_) at(ring + 1, first + i) += spectra_->taper()[i] * spectra_->taper()[i];
  }
}

void AudioStreamData::emit(std::span<float* const> to, int64_t offset, int64_t first, int64_t count) {
  const int64_t zeros = std::clamp<int64_t>(-first, 0, count);
  for (size_t k = 0; k < to.size(); ++k) {
    const size_t ring = inputs_.size() + 2 * k;
    float* const values = to[k] + offset;
    std::fill_n(values, zeros, 0.0F);
    for (int64_t i = zeros; i < count; ++i) values[i] = std::exchange(at(ring, first + i), 0.0F);
    for (int64_t i = zeros; spectra_ && i < count; ++i) {
      const float weight = std::exchange(at(ring + 1, first + i), 0.0F);
      values[i] = weight > 1e-10F ? values[i] / weight : 0;
    }
  }
}

int64_t AudioStreamData::process(std::span<const float* const> from, std::span<float* const> to,
                                 int64_t count) {
  check_channels(from.size(), to.size());
  if (count < 0) fail("the number of samples is ", count);
  if (counts[kIsFinished] != 0) reset();
  int64_t steps = 0;
  for (int64_t done = 0; done < count;) {
    const int64_t taken = counts[kTaken];
    const int64_t piece = std::min(count - done, is_by_sample_ ? max_block_ : samples_needed() - taken);
    if (piece <= 0) fail("an earlier call failed, so the stream must be reset");
    for (size_t k = 0; k < from.size(); ++k) {
      for (int64_t i = 0; i < piece; ++i) at(k, taken + i) = from[k][done + i];
    }
    if (is_by_sample_ && counts[kSteps] != taken) fail("an earlier call failed, so the stream must be reset");
    counts[kTaken] += piece;
    for (; samples_needed() <= counts[kTaken]; ++steps) step(is_by_sample_ ? piece : 1);
    emit(to, done, taken - latency, piece);
    done += piece;
  }
  return steps;
}

int64_t AudioStreamData::finish(std::span<float* const> to) {
  check_channels(inputs_.size(), to.size());
  if (counts[kIsFinished] != 0) reset();
  const int64_t size = counts[kTaken];
  const int64_t hop = framing_.hop;
  // A clip has a frame for each hop, and for an STFT enough that its last sample lies before the middle of a
  // window. Further frames of samples still overlap it.
  const int64_t reach = spectra_ ? framing_.context - framing_.window / 2 + hop : 0;
  const int64_t frames = size == 0 ? 0 : ceil_div(std::max<int64_t>(size + reach, 0), hop);
  const int64_t overlapping =
      spectra_ || size == 0 || outputs_.empty() ? frames : ceil_div(size + framing_.context, hop);
  while (counts[kSteps] < overlapping) step(1, counts[kSteps] < frames);
  if (!StreamData::of(stream).streaming.time.empty()) {
    const std::span<const TensorView> last = stream.flush();
    add_results(last);
    if (on_step_) on_step_(last);
  }
  int64_t end = is_by_sample_ && !outputs_.empty() ? 0 : size;
  for (size_t k = 0; is_by_sample_ && k < outputs_.size(); ++k) end = std::max(end, counts[kFirstMade + k]);
  emit(to, 0, size - latency, end - (size - latency));
  counts[kIsFinished] = 1;
  return end - (size - latency);
}

void AudioStreamData::reset() {
  stream.reset();
  std::ranges::fill(counts, 0);
  std::ranges::fill(samples, 0.0F);
}

void AudioStreamData::check_counts(std::span<const int64_t> other) const {
  const auto is_near = [&](int64_t frames) {
    return frames >= 0 && frames <= other[kTaken] / framing_.hop + ring_size_;
  };
  if (other.size() != counts.size() || other[kTaken] < 0 || other[kTaken] > int64_t{1} << 48 ||
      !std::ranges::all_of(other.subspan(1), is_near))
    StateReader::refuse();
  const auto is_due = [&](int64_t frames) {
    return std::abs(frames * framing_.hop - other[kTaken]) <= ring_size_;
  };
  const auto fits_tail = [&](int64_t frames) {
    return !is_by_sample_ ||
           (frames >= other[kTaken] - latency && frames <= other[kTaken] - latency + longest_tail);
  };
  if (!is_due(other[kSteps]) || !std::ranges::all_of(other.subspan(kFirstMade), fits_tail))
    StateReader::refuse();
}

AudioStream::AudioStream(const Model& model, const AudioOptions& options)
    : data_(std::make_unique<AudioStreamData>(model, options)) {}
AudioStream::AudioStream(AudioStream&& other) noexcept = default;
AudioStream& AudioStream::operator=(AudioStream&& other) noexcept = default;
AudioStream::~AudioStream() = default;

const std::vector<std::string>& AudioStream::inputs() const { return data_->input_names; }
const std::vector<std::string>& AudioStream::outputs() const { return data_->output_names; }
const Stream& AudioStream::stream() const { return data_->stream; }
int64_t AudioStream::latency() const { return data_->latency; }
int64_t AudioStream::longest_tail() const { return data_->longest_tail; }
int64_t AudioStream::position() const {
  return data_->counts[AudioStreamData::kIsFinished] != 0 ? 0 : data_->counts[AudioStreamData::kTaken];
}

int64_t AudioStream::process(std::span<const float* const> inputs, std::span<float* const> outputs,
                             int64_t samples) {
  return data_->process(inputs, outputs, samples);
}

int64_t AudioStream::finish(std::span<float* const> outputs) { return data_->finish(outputs); }
void AudioStream::reset() { data_->reset(); }

NamedTensors AudioStream::state() const {
  NamedTensors all = data_->stream.state();
  all[kCountsName] = Tensor::borrow(data_->counts.data(), {std::ssize(data_->counts)}).clone();
  all[kSamplesName] = Tensor::borrow(data_->samples.data(), {std::ssize(data_->samples)}).clone();
  return all;
}

// A state of the model's stream alone is that of the start of a clip.
void AudioStream::set_state(const NamedTensors& state) {
  NamedTensors own = state;
  const auto counts = own.extract(kCountsName);
  const auto samples = own.extract(kSamplesName);
  if (counts.empty() != samples.empty()) StateReader::refuse();
  if (counts.empty() && !own.empty() && !StreamData::of(data_->stream).streaming.time.empty())
    StateReader::refuse();
  const Tensor numbers =
      counts ? counts.mapped().contiguous() : Tensor::zeros({std::ssize(data_->counts)}, DType::int64);
  const Tensor values = samples ? samples.mapped().contiguous() : Tensor::zeros({std::ssize(data_->samples)});
  if (values.values<const float>().size() != data_->samples.size())
    fail("the state is of a stream with other outputs or another max_block");
  if (counts) data_->check_counts(numbers.values<const int64_t>());
  data_->stream.set_state(own);
  std::ranges::copy(numbers.values<const int64_t>(), data_->counts.begin());
  std::ranges::copy(values.values<const float>(), data_->samples.begin());
}

size_t AudioStream::state_bytes() const {
  return sizeof(int64_t) + std::span(data_->counts).size_bytes() + std::span(data_->samples).size_bytes() +
         data_->stream.state_bytes();
}

size_t AudioStream::save_state(std::span<std::byte> bytes) const {
  StateWriter out{bytes};
  out.put(std::ssize(data_->samples));
  out.put(data_->counts.data(), std::span(data_->counts).size_bytes());
  out.put(data_->samples.data(), std::span(data_->samples).size_bytes());
  return bytes.size() - out.room.size() + data_->stream.save_state(out.room);
}

void AudioStream::load_state(std::span<const std::byte> bytes) {
  StateReader in{bytes};
  in.number(std::ssize(data_->samples), std::ssize(data_->samples));
  for (int64_t& count : data_->loaded_counts) count = in.number();
  data_->check_counts(data_->loaded_counts);
  const std::span<const std::byte> samples = in.take(std::span(data_->samples).size_bytes());
  data_->stream.load_state(in.rest);
  data_->counts.swap(data_->loaded_counts);
  std::memcpy(data_->samples.data(), samples.data(), samples.size());
}

}  // namespace rondel
