// Audio files: reading all of one, and writing one that holds what a model made.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rondel::cli {

// A clip of audio, with the sample rate and the encoding of its file.
struct Audio {
  std::vector<float> samples;  // one channel; full scale is -1 to 1
  int rate = 0;
  int encoding = 0;  // libsndfile's code, which is kept where the new format and the samples allow
};

// In reader.cc: decodes one channel of a file, or returns nothing if the bytes are not audio. Throws if some
// of the audio is missing or damaged. `channel` counts from 1; without it, the file must have only one.
std::optional<Audio> read_audio(std::string_view bytes, std::optional<int> channel);

// In writer.cc: whether write_audio supports this extension, given without its dot.
bool is_audio_format(const std::string& extension);
// Encodes the audio as a file's bytes. Throws for samples that the format cannot hold.
std::string write_audio(const Audio& audio, const std::string& extension);

}  // namespace rondel::cli
