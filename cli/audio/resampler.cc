#include <soxr.h>

#include "audio/audio.h"
#include "support/text.h"

namespace rondel::cli {

Audio resampled(const Audio& audio, int rate) {
  constexpr int64_t most_ratio = 256;
  if (rate == audio.rate) return audio;
  if (std::max(rate, audio.rate) > most_ratio * std::min(rate, audio.rate))
    fail("the rates ", audio.rate, " and ", rate, " Hz differ by more than the limit of ", most_ratio,
         " times");
  soxr_error_t error = nullptr;
  const std::unique_ptr<soxr, decltype(&soxr_delete)> resampler(
      soxr_create(audio.rate, rate, 1, &error, nullptr, nullptr, nullptr), soxr_delete);
  Audio result{rate, audio.encoding};
  std::vector<float> made(Audio::kBlock);
  for (int64_t first = 0; error == nullptr;) {
    const std::vector<float> block = audio.read(first);
    size_t taken = 0;
    size_t count = 0;
    // Null says that the input has ended.
    error = soxr_process(resampler.get(), block.empty() ? nullptr : block.data(), block.size(), &taken,
                         made.data(), made.size(), &count);
    if (error == nullptr && block.empty() && count == 0) return result;
    result.append(std::span(made).first(count));
    first += static_cast<int64_t>(taken);
  }
  fail("the audio cannot be resampled: ", error);
}

}  // namespace rondel::cli
