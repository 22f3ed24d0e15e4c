// The C interface to audio streams.
#include "capi/common.h"
#include "rondel/audio_stream.h"

using namespace rondel;
using namespace rondel::capi;

// NOLINTNEXTLINE(readability-identifier-naming)
struct rondel_audio {
  AudioStream audio;
  std::vector<rondel_tensor> results{audio.stream().outputs().size()};
};

namespace {

template <class Sample>
std::span<Sample* const> channels_of(Sample* const* channels, size_t count, size_t samples,
                                     const char* name) {
  const std::span<Sample* const> all = span_of(channels, count, name);
  for (Sample* const channel : all) span_of(channel, samples, "a channel");
  return all;
}

}  // namespace

rondel_status rondel_audio_create(const rondel_model* model, const rondel_options* options,
                                  rondel_audio** audio) {
  return create(audio, [&] {
    const rondel_options given = read_options(options);
    return rondel_audio{AudioStream(
        RONDEL_PRESENT(model)->model,
        {stream_options(given), given.max_block == 0 ? AudioOptions().max_block : given.max_block})};
  });
}

void rondel_audio_free(rondel_audio* audio) { delete audio; }

rondel_status rondel_audio_channels(const rondel_audio* audio, size_t* inputs, size_t* outputs) {
  return guarded([&] {
    *RONDEL_PRESENT(inputs) = RONDEL_PRESENT(audio)->audio.inputs().size();
    *RONDEL_PRESENT(outputs) = audio->audio.outputs().size();
  });
}

rondel_status rondel_audio_latency(const rondel_audio* audio, int64_t* latency, int64_t* longest_tail) {
  return guarded([&] {
    const AudioStream& stream = RONDEL_PRESENT(audio)->audio;
    if (latency != nullptr) *latency = stream.latency();
    if (longest_tail != nullptr) *longest_tail = stream.longest_tail();
  });
}

rondel_status rondel_audio_process(rondel_audio* audio, const float* const* inputs, float* const* outputs,
                                   size_t samples, int64_t* steps) {
  return guarded([&] {
    AudioStream& stream = RONDEL_PRESENT(audio)->audio;
    const int64_t taken = stream.process(channels_of(inputs, stream.inputs().size(), samples, "inputs"),
                                         channels_of(outputs, stream.outputs().size(), samples, "outputs"),
                                         static_cast<int64_t>(samples));
    if (steps != nullptr) *steps = taken;
  });
}

rondel_status rondel_audio_results(rondel_audio* audio, const rondel_tensor** tensors, size_t* count) {
  return guarded([&] {
    const Stream& stream = RONDEL_PRESENT(audio)->audio.stream();
    give_results(stream, audio->results, tensors, count);
  });
}

rondel_status rondel_audio_finish(rondel_audio* audio, float* const* outputs, size_t* samples) {
  return guarded([&] {
    AudioStream& stream = RONDEL_PRESENT(audio)->audio;
    size_t& written = *RONDEL_PRESENT(samples);
    written = stream.finish(channels_of(outputs, stream.outputs().size(), stream.longest_tail(), "outputs"));
  });
}

rondel_status rondel_audio_reset(rondel_audio* audio) {
  return guarded([&] { RONDEL_PRESENT(audio)->audio.reset(); });
}

rondel_status rondel_audio_state_bytes(const rondel_audio* audio, size_t* size) {
  return guarded([&] { *RONDEL_PRESENT(size) = RONDEL_PRESENT(audio)->audio.state_bytes(); });
}

rondel_status rondel_audio_save_state(const rondel_audio* audio, void* bytes, size_t size) {
  return guarded([&] {
    RONDEL_PRESENT(audio)->audio.save_state(span_of(static_cast<std::byte*>(bytes), size, "bytes"));
  });
}

rondel_status rondel_audio_load_state(rondel_audio* audio, const void* bytes, size_t size) {
  return guarded([&] {
    RONDEL_PRESENT(audio)->audio.load_state(span_of(static_cast<const std::byte*>(bytes), size, "bytes"));
  });
}
