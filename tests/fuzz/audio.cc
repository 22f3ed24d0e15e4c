// Audio files. The first byte of the input is the channel to read, or 0 for none, and the rest is the file.
#include "audio/audio.h"

#include <ogg/ogg.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "rondel/error.h"

namespace {

// A mutation breaks the checksum of an Ogg page, which would then be dropped unread. This sets each anew.
void repair_ogg_checksums(std::string& file) {
  constexpr size_t fixed = 27;  // the bytes of a page's header, of which the last counts the sizes after it
  for (size_t at = file.find("OggS"); at < file.size(); at = file.find("OggS", at + 1)) {
    auto* const start = reinterpret_cast<unsigned char*>(file.data() + at);
    const size_t left = file.size() - at;
    if (left < fixed || left < fixed + start[fixed - 1]) continue;
    const size_t header = fixed + start[fixed - 1];
    const size_t body = std::accumulate(start + fixed, start + header, size_t{0});
    ogg_page page{start, static_cast<long>(header), start + header, static_cast<long>(body)};
    if (header + body <= left) ogg_page_checksum_set(&page);
  }
}

}  // namespace

// libsndfile does not free the Vorbis decoder of a file that it fails to open.
// NOLINTNEXTLINE(readability-identifier-naming,bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libvorbis.so";
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace rondel::cli;
  if (size == 0) return 0;
  std::string file(data + 1, size - 1);
  repair_ogg_checksums(file);
  Spool bytes;
  bytes.append(file.data(), std::ssize(file));
  try {
    const std::optional<Audio> audio =
        read_audio(bytes, data[0] == 0 ? std::nullopt : std::optional<int>(data[0]));
    const auto is_finite = [](float sample) { return std::isfinite(sample); };
    if (audio && (audio->rate <= 0 || !std::ranges::all_of(audio->read(0), is_finite))) std::abort();
  } catch (const rondel::Error&) {
    // As it should be.
  }
  return 0;
}
