// Audio files: reading all of one, resampling, and writing one that holds what a model made. The samples wait
// in a temporary file, so a clip of any length takes the same memory.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "support/spool.h"

namespace rondel::cli {

// One channel of audio, with the sample rate and the encoding of its file. Full scale is -1 to 1.
struct Audio {
  static constexpr int64_t kBlock = 4096;  // a good number of samples to take at once

  int rate = 0;
  int encoding = 0;  // libsndfile's code, which is kept where the new format and the samples allow
  Spool floats = {};

  int64_t size() const { return floats.size() / int64_t{sizeof(float)}; }
  void append(std::span<const float> samples) {
    floats.append(samples.data(), static_cast<int64_t>(samples.size_bytes()));
  }
  // At most `count` samples from `first` on.
  std::vector<float> read(int64_t first, int64_t count = kBlock) const {
    std::vector<float> samples(std::max<int64_t>(std::min(count, size() - first), 0));
    floats.read(first * int64_t{sizeof(float)}, samples.data(), std::ssize(samples) * int64_t{sizeof(float)});
    return samples;
  }
};

// In reader.cc: decodes one channel of a file, or returns nothing if the bytes are not audio. Throws if some
// of the audio is missing or damaged. `channel` counts from 1; without it, the file must have only one.
std::optional<Audio> read_audio(const Spool& bytes, std::optional<int> channel);

// In resampler.cc: the same sound at another rate, with no delay.
Audio resampled(const Audio& audio, int rate);

// In writer.cc: whether write_audio supports this extension, given without its dot.
bool is_audio_format(const std::string& extension);
// Encodes the audio as a file's bytes. Throws for samples that the format cannot hold.
Spool write_audio(const Audio& audio, const std::string& extension);

}  // namespace rondel::cli
