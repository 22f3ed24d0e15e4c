#include <cmath>

#include "audio/audio.h"
#include "audio/sound_file.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

int container_of(const std::string& extension) {
  constexpr std::pair<std::string_view, int> containers[] = {{"wav", SF_FORMAT_WAV},
                                                             {"flac", SF_FORMAT_FLAC},
                                                             {"ogg", SF_FORMAT_OGG},
                                                             {"aiff", SF_FORMAT_AIFF},
                                                             {"au", SF_FORMAT_AU}};
  const auto* const found =
      std::ranges::find(containers, extension, &std::pair<std::string_view, int>::first);
  return found == std::end(containers) ? 0 : found->second;
}

// The bits of a PCM encoding, or 0 for an encoding that takes floats.
int integer_bits(int encoding) {
  switch (encoding) {
    case SF_FORMAT_PCM_16:
      return 16;
    case SF_FORMAT_PCM_24:
      return 24;
    case SF_FORMAT_PCM_32:
      return 32;
    default:
      return 0;
  }
}

// Picks the output format. It keeps the input's encoding, at 16 bits or more, if the container has that and
// the samples fit, and otherwise takes the nearest encoding that will do.
SF_INFO format_for(const Audio& audio, const std::string& extension) {
  float peak = 0;
  std::vector<float> block;
  for (int64_t i = 0; i < audio.size(); ++i) {
    if (i % Audio::kBlock == 0) block = audio.read(i);
    const float sample = block[i % Audio::kBlock];
    if (!std::isfinite(sample))
      fail("sample ", i, " is ", std::isnan(sample) ? "NaN" : "infinite",
           ", and audio must be finite; write it as .npy to look at it");
    peak = std::max(peak, std::abs(sample));
  }
  const bool is_kept = integer_bits(audio.encoding) > 0 || audio.encoding == SF_FORMAT_FLOAT ||
                       audio.encoding == SF_FORMAT_DOUBLE;
  const int own = is_kept ? audio.encoding : SF_FORMAT_PCM_16;
  for (const int encoding : {own, int{SF_FORMAT_FLOAT}, int{SF_FORMAT_PCM_24}, int{SF_FORMAT_VORBIS}}) {
    const SF_INFO info{0, audio.rate, 1, container_of(extension) | encoding, 0, 0};
    if ((peak <= 1 || integer_bits(encoding) == 0) && sf_format_check(&info) != 0) return info;
  }
  fail("its peak is ", peak, " times full scale, which would clip in ", extension,
       "; write it as .wav, which holds floats");
}

// Rounds to integers here, because libsndfile's own conversion rounds down, which turns near silence into
// noise.
sf_count_t write_block(SNDFILE* file, std::span<const float> samples, int bits) {
  if (bits == 0) return sf_writef_float(file, samples.data(), std::ssize(samples));
  const double steps = std::ldexp(1.0, bits - 1);
  std::vector<int> integers(samples.size());
  std::ranges::transform(samples, integers.begin(), [&](float sample) {
    return static_cast<int>(std::ldexp(std::min(std::nearbyint(sample * steps), steps - 1), 32 - bits));
  });
  return sf_writef_int(file, integers.data(), std::ssize(integers));
}

}  // namespace

bool is_audio_format(const std::string& extension) { return container_of(extension) != 0; }

Spool write_audio(const Audio& audio, const std::string& extension) {
  SF_INFO info = format_for(audio, extension);
  // The sizes in these formats' headers have 32 bits.
  constexpr int64_t most_samples = (int64_t{1} << 30) - 1024;
  const int64_t bits = integer_bits(info.format & SF_FORMAT_SUBMASK);
  const int64_t item = (info.format & SF_FORMAT_SUBMASK) == SF_FORMAT_DOUBLE ? 64 : bits == 0 ? 32 : bits;
  if ((extension == "wav" || extension == "aiff") && audio.size() * item > most_samples * 32)
    fail("it is past the 4 GB that ", extension, " can hold; write it as .flac or .au");
  SoundFile written;
  SoundFile::Handle file = written.open(SFM_WRITE, info);
  if (file == nullptr) fail("the audio cannot be written as ", extension, ": ", sf_strerror(nullptr));
  sf_command(file.get(), SFC_SET_ADD_PEAK_CHUNK, nullptr, SF_FALSE);  // it holds the time of day
  for (int64_t first = 0; first < audio.size(); first += Audio::kBlock) {
    const std::vector<float> block = audio.read(first);
    const sf_count_t count = write_block(file.get(), block, integer_bits(info.format & SF_FORMAT_SUBMASK));
    written.throw_any_error();
    if (count != std::ssize(block)) fail("the audio cannot be written: ", sf_strerror(file.get()));
  }
  file.reset();
  written.throw_any_error();
  return written.bytes;
}

}  // namespace rondel::cli
