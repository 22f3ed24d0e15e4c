#include "audio.h"

#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "text.h"

namespace rondel::cli {
namespace {

// A file in memory, where the library can seek even if the bytes come from a pipe or go to one.
struct MemoryFile {
  std::string_view bytes;
  std::string written = {};
  sf_count_t position = 0;

  static MemoryFile& of(void* self) { return *static_cast<MemoryFile*>(self); }

  std::unique_ptr<SNDFILE, decltype(&sf_close)> open(int mode, SF_INFO& info) {
    static SF_VIRTUAL_IO calls{
        [](void* self) -> sf_count_t { return std::ssize(of(self).bytes); },
        [](sf_count_t offset, int from, void* self) {
          MemoryFile& file = of(self);
          const sf_count_t start = from == SEEK_SET   ? 0
                                   : from == SEEK_CUR ? file.position
                                                      : std::ssize(file.bytes);
          return file.position = start + std::clamp<sf_count_t>(offset, -start, SF_COUNT_MAX - start);
        },
        [](void* to, sf_count_t count, void* self) -> sf_count_t {
          MemoryFile& file = of(self);
          count = file.position > std::ssize(file.bytes)
                      ? 0
                      : file.bytes.copy(static_cast<char*>(to), count, file.position);
          file.position += count;
          return count;
        },
        [](const void* from, sf_count_t count, void* self) {
          MemoryFile& file = of(self);
          file.written.resize(std::max<size_t>(file.written.size(), file.position + count));
          file.bytes = file.written.replace(file.position, count, static_cast<const char*>(from), count);
          file.position += count;
          return count;
        },
        [](void* self) { return of(self).position; }};
    return {sf_open_virtual(&calls, mode, &info, this), sf_close};
  }
};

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

}  // namespace

std::optional<Audio> read_audio(std::string_view bytes, std::optional<int> channel) {
  MemoryFile memory{bytes};
  SF_INFO info{};
  const auto file = memory.open(SFM_READ, info);
  if (file == nullptr && sf_error(nullptr) == SF_ERR_UNRECOGNISED_FORMAT) return {};
  if (file == nullptr) fail("the audio cannot be read: ", sf_strerror(nullptr));
  if (!channel && info.channels > 1)
    fail("the audio has ", info.channels, " channels, and the model takes 1; pick one with --channel");
  if (channel && (*channel < 1 || *channel > info.channels))
    fail("--channel is ", *channel, ", expected 1 to ", info.channels);
  // The library reads what there is. A size near 2^31 or above is a pipe's way to give none.
  SF_CHUNK_INFO data{"data", 4, 0, nullptr};
  SF_CHUNK_ITERATOR* const chunk = sf_get_chunk_iterator(file.get(), &data);
  if (chunk != nullptr && sf_get_chunk_size(chunk, &data) == SF_ERR_NO_ERROR && data.datalen < 0x7FFF0000 &&
      data.datalen > bytes.size())
    fail("the audio is cut short: it has ", bytes.size(), " bytes, and its header says ", data.datalen,
         " of samples");
  if (info.frames == 0 && bytes.size() > 4096)
    fail("the audio's header says that it is empty; was the recording finished?");
  Audio audio{{}, info.samplerate, info.format & SF_FORMAT_SUBMASK};
  constexpr int64_t block = 1024;
  std::vector<float> frames(block * info.channels);
  while (const sf_count_t count = sf_readf_float(file.get(), frames.data(), block)) {
    for (sf_count_t i = 0; i < count; ++i)
      audio.samples.push_back(frames[i * info.channels + channel.value_or(1) - 1]);
  }
  if (sf_error(file.get()) != SF_ERR_NO_ERROR) fail("the audio is damaged: ", sf_strerror(file.get()));
  const auto bad = std::ranges::find_if(audio.samples, [](float sample) { return !std::isfinite(sample); });
  if (bad != audio.samples.end()) fail("sample ", bad - audio.samples.begin(), " is ", *bad);
  return audio;
}

bool is_audio_format(const std::string& extension) { return container_of(extension) != 0; }

std::string write_audio(const Audio& audio, const std::string& extension) {
  SF_INFO info{0, audio.rate, 1, 0, 0, 0};
  const int plain = audio.encoding <= SF_FORMAT_DOUBLE ? audio.encoding : SF_FORMAT_PCM_16;
  for (const int encoding : {plain, int{SF_FORMAT_PCM_16}, int{SF_FORMAT_VORBIS}}) {
    info.format = container_of(extension) | encoding;
    if (sf_format_check(&info) != 0) break;
  }
  MemoryFile memory;
  auto file = memory.open(SFM_WRITE, info);
  if (file == nullptr) fail("the audio cannot be written as ", extension, ": ", sf_strerror(nullptr));
  sf_command(file.get(), SFC_SET_CLIPPING, nullptr, SF_TRUE);
  sf_command(file.get(), SFC_SET_ADD_PEAK_CHUNK, nullptr, SF_FALSE);  // it holds the time of day
  constexpr int64_t block = 4096;
  for (int64_t done = 0; done < std::ssize(audio.samples); done += block) {
    const int64_t count = std::min(block, std::ssize(audio.samples) - done);
    if (sf_writef_float(file.get(), &audio.samples[done], count) != count)
      fail("the audio cannot be written: ", sf_strerror(file.get()));
  }
  file.reset();
  return std::move(memory.written);
}

}  // namespace rondel::cli
