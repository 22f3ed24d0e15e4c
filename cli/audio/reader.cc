// Decoding audio files. libsndfile tells the format, and decodes most. It stops at an MP3's estimated length,
// so mpg123 decodes MP3; and it reads only one link of an Ogg chain, so libogg finds the links.
#include <mpg123.h>
#include <ogg/ogg.h>

#include <cmath>

#include "audio/audio.h"
#include "audio/sound_file.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

// The sizes that programs put in a header when they write to a pipe, and so do not know the length.
constexpr int64_t kUnknownSizes[] = {
    2'000'000'000,
    0x7F000000,  // SoX, in AIFF
    0x7FFF0000,  // GStreamer
    0x7FFFF000,  // SoX
    0x80000000,  // arecord; this also covers the largest int32
    0xFFFFFFFF,  // FFmpeg
};
constexpr int64_t kSizeSlack = 1 << 16;  // for the header itself, and for rounding to whole frames
constexpr int64_t kBeyondAnyFile = int64_t{1} << 40;
constexpr int64_t kPiece = 1 << 16;  // the bytes that a decoder gets at once

// Collects one channel of the pieces that a decoder gives.
struct ChannelSink {
  std::optional<int> channel;
  Audio audio = {};

  void set_format(int64_t rate, int channels) {
    if (!channel && channels > 1)
      fail("the audio has ", channels, " channels, and the model takes 1; pick one with --channel");
    if (channel && (*channel < 1 || *channel > channels))
      fail("--channel is ", *channel, ", expected 1 to ", channels);
    if (audio.rate != 0 && audio.rate != rate)
      fail("the audio changes its sample rate from ", audio.rate, " to ", rate, " Hz at sample ", count());
    audio.rate = static_cast<int>(rate);
  }

  void add(std::span<const float> interleaved, int channels) {
    std::vector<float> own;
    for (size_t i = channel.value_or(1) - 1; i < interleaved.size(); i += channels) {
      if (!std::isfinite(interleaved[i])) fail("sample ", count() + std::ssize(own), " is ", interleaved[i]);
      own.push_back(interleaved[i]);
    }
    audio.append(own);
  }

  int64_t count() const { return audio.size(); }
};

void check_length(int64_t found, int64_t declared) {
  if (found < declared)
    fail("the audio is cut short: it has ", found, " samples, and its header says ", declared);
}

// Throws unless what a decoder has passed over is a tag, or is too short to be much audio.
void check_is_tag(const Spool& rest) {
  constexpr std::string_view tags[] = {"TAG", "ID3", "APETAGEX", "LYRICSBEGIN"};
  constexpr int64_t room_for_padding = 256;
  const std::string start = rest.part(0, room_for_padding).text();
  if (start.starts_with("OggS")) fail("the audio is cut short: its last Ogg page is not whole");
  if (rest.size() > room_for_padding &&
      std::ranges::none_of(tags, [&](std::string_view tag) { return start.starts_with(tag); }))
    fail("the audio is damaged or has another format joined to it: ", rest.size(),
         " bytes cannot be decoded");
}

// The number of samples that the header declares, or 0 if it declares none and the length only follows the
// file's size. libsndfile quietly lowers the length to what the file holds, so it is told of a longer file.
int64_t declared_length(const Spool& bytes) {
  const auto length_within = [&](sf_count_t size) {
    SoundFile file{bytes, size};
    SF_INFO info{};
    return file.open(SFM_READ, info) == nullptr ? 0 : info.frames;
  };
  // The length stops growing once the file is as long as the header says.
  const auto ends_before = [&](int64_t size) {
    return length_within(size) == length_within(size + 1'000'000);
  };
  for (const int64_t size : kUnknownSizes) {
    if (ends_before(size - kSizeSlack)) return length_within(size);
    if (ends_before(size + kSizeSlack)) return 0;
  }
  return ends_before(kBeyondAnyFile) ? length_within(kBeyondAnyFile) : 0;
}

bool is_unknown_size(int64_t size) {
  return size > kBeyondAnyFile ||
         std::ranges::any_of(kUnknownSizes, [&](int64_t each) { return std::abs(size - each) < kSizeSlack; });
}

void decode_with_sndfile(const Spool& bytes, ChannelSink& sink) {
  SoundFile source{bytes};
  SF_INFO info{};
  const SoundFile::Handle file = source.open(SFM_READ, info);
  if (file == nullptr) fail("the audio cannot be read: ", sf_strerror(nullptr));
  sink.set_format(info.samplerate, info.channels);
  const int container = info.format & SF_FORMAT_TYPEMASK;
  constexpr int64_t block = 1024;
  std::vector<float> frames(block * info.channels);
  for (sf_count_t count = 1; count > 0;) {
    // Reading past the end of a FLAC stream would take a tag after it for damage.
    const int64_t wanted = container == SF_FORMAT_FLAC ? std::min(block, info.frames - sink.count()) : block;
    count = sf_readf_float(file.get(), frames.data(), wanted);
    source.throw_any_error();
    // Each read clears the last one's error.
    if (sf_error(file.get()) != SF_ERR_NO_ERROR)
      fail("the audio is damaged near sample ", sink.count(), ": ", sf_strerror(file.get()));
    sink.add(std::span(frames).first(count * info.channels), info.channels);
  }
  if (container == SF_FORMAT_OGG) return;  // its pages have been checked
  const int64_t declared = container == SF_FORMAT_FLAC ? info.frames : declared_length(bytes);
  if (declared != SF_COUNT_MAX) check_length(sink.count(), declared);
  // In other containers the library skips to where the header says that the samples end.
  constexpr int64_t alignment = 32;
  constexpr int64_t room_for_tags = 4096;
  const int64_t unread = bytes.size() - source.furthest;
  if (unread < -alignment && !is_unknown_size(source.furthest))
    fail("the audio is cut short: it has ", bytes.size(), " bytes, and its header says ", source.furthest);
  if (unread > room_for_tags)
    fail(unread, " bytes follow the audio that the header describes; was the recording finished?");
}

// The streams of an Ogg file, one after another. Throws unless every page is whole and in its place.
std::vector<Spool> ogg_links(const Spool& bytes) {
  ogg_sync_state state;
  ogg_sync_init(&state);
  const std::unique_ptr<ogg_sync_state, decltype(&ogg_sync_clear)> owner(&state, ogg_sync_clear);
  std::vector<Spool> links;
  int64_t begin = 0;  // of the link
  int64_t end = 0;    // of its pages so far
  int64_t number = 0;
  for (int64_t fed = 0;;) {
    ogg_page page;
    const int64_t size = ogg_sync_pageseek(&state, &page);
    if (size == 0 && fed == bytes.size()) break;
    if (size == 0) {
      char* const room = ogg_sync_buffer(&state, kPiece);
      if (room == nullptr) throw std::bad_alloc();
      const int64_t count = bytes.read(fed, room, kPiece);
      fed += count;
      ogg_sync_wrote(&state, count);
    }
    if (size <= 0) continue;  // what is skipped shows as a missing page, unless it is a tag after the end
    const int64_t start = fed - (state.fill - state.returned) - size;
    const bool opens = ogg_page_bos(&page) != 0;
    if (opens != (begin == end) || (!opens && ogg_page_pageno(&page) != number + 1))
      fail("the audio is damaged, or has several streams at once, at byte ", end);
    number = ogg_page_pageno(&page);
    if (opens) check_is_tag(bytes.part(end, start - end));
    if (opens) begin = start;
    end = start + size;
    if (ogg_page_eos(&page) != 0) {
      links.push_back(bytes.part(begin, end - begin));
      begin = end;
    }
  }
  if (begin != end) fail("the audio is cut short: its Ogg stream has no last page");
  check_is_tag(bytes.part(end));
  return links;
}

void decode_with_mpg123(const Spool& bytes, ChannelSink& sink) {
  const std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> owner(mpg123_new(nullptr, nullptr),
                                                                       mpg123_delete);
  mpg123_handle* const decoder = owner.get();
  if (decoder == nullptr) throw std::bad_alloc();
  mpg123_param(decoder, MPG123_ADD_FLAGS, MPG123_FORCE_FLOAT | MPG123_QUIET | MPG123_NO_RESYNC, 0);
  mpg123_open_feed(decoder);
  int64_t fed = 0;
  int channels = 1;
  int64_t declared = 0;
  Spool rest;                      // after the last frame that was decoded
  std::optional<int64_t> lost_at;  // what is not a frame is harmless only after the last one
  for (int status = MPG123_OK; status != MPG123_NEED_MORE && status != MPG123_DONE;) {
    unsigned char* samples = nullptr;
    size_t size = 0;
    status = mpg123_decode_frame(decoder, nullptr, &samples, &size);
    if (status == MPG123_NEED_MORE && fed < bytes.size()) {
      const std::string piece = bytes.part(std::exchange(fed, fed + kPiece), kPiece).text();
      mpg123_feed(decoder, reinterpret_cast<const unsigned char*>(piece.data()), piece.size());
      status = MPG123_OK;
      continue;
    }
    if (status == MPG123_NEW_FORMAT) {
      long rate = 0;
      mpg123_getformat(decoder, &rate, &channels, nullptr);
      sink.set_format(rate, channels);
      long delay = -1;  // known only from an encoder's header, which also makes the length exact
      mpg123_getstate(decoder, MPG123_ENC_DELAY, &delay, nullptr);
      if (sink.count() == 0 && delay >= 0) declared = mpg123_length(decoder);
    } else if (status == MPG123_ERR) {
      if (lost_at) break;
      lost_at = sink.count();
      mpg123_param(decoder, MPG123_REMOVE_FLAGS, MPG123_NO_RESYNC, 0);
      mpg123_param(decoder, MPG123_RESYNC_LIMIT, -1, 0);
    }
    if (size > 0 && lost_at) fail("the audio is damaged near sample ", *lost_at);
    if (mpg123_frameinfo frame{}; status == MPG123_OK && mpg123_info(decoder, &frame) == MPG123_OK)
      rest = bytes.part(mpg123_framepos(decoder) + frame.framesize);
    sink.add({reinterpret_cast<const float*>(samples), size / sizeof(float)}, channels);
  }
  if (sink.audio.rate == 0) fail("the audio cannot be read: it has no whole MPEG frame");
  check_length(sink.count(), declared);
  // Without a length, a stream may end in the middle of a frame, which has at most this many bytes.
  constexpr int64_t longest_frame = 2881;
  if (declared == 0 && rest.size() > longest_frame) check_is_tag(rest);
}

}  // namespace

std::optional<Audio> read_audio(const Spool& bytes, std::optional<int> channel) {
  SF_INFO info{};
  if (SoundFile source{bytes}; source.open(SFM_READ, info) == nullptr) {
    if (sf_error(nullptr) == SF_ERR_UNRECOGNISED_FORMAT) return {};
    fail("the audio cannot be read: ", sf_strerror(nullptr));
  }
  ChannelSink sink{channel, {.encoding = info.format & SF_FORMAT_SUBMASK}};
  switch (info.format & SF_FORMAT_TYPEMASK) {
    case SF_FORMAT_MPEG:
      decode_with_mpg123(bytes, sink);
      break;
    case SF_FORMAT_OGG:
      for (const Spool& link : ogg_links(bytes)) decode_with_sndfile(link, sink);
      break;
    default:
      sink.audio.encoding == SF_FORMAT_MPEG_LAYER_III ? decode_with_mpg123(bytes, sink)
                                                      : decode_with_sndfile(bytes, sink);
  }
  return std::move(sink.audio);
}

}  // namespace rondel::cli
