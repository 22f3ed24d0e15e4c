// Audio files, through libsndfile.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rondel::cli {

struct Audio {
  std::vector<float> samples;  // one channel, from -1 to 1
  int rate = 0;
  int encoding = 0;  // libsndfile's code, which is kept where the new format allows
};

// Nothing if the bytes are not audio. Without `channel`, which counts from 1, there must be only one.
std::optional<Audio> read_audio(std::string_view bytes, std::optional<int> channel);

bool is_audio_format(const std::string& extension);
std::string write_audio(const Audio& audio, const std::string& extension);

}  // namespace rondel::cli
