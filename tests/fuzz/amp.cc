// Amp models in JSON. Those that load are also streamed.
#include "models.h"
#include "rondel/audio_stream.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const rondel::Storage bytes = rondel::piece_of({data, size});
  try {
    rondel::AudioStream stream(rondel::Model::parse(bytes, {.threads = 1, .memory_limit = 1 << 20}),
                               {.max_block = 8});
    float samples[20] = {0.5F};
    const std::vector<float*> channels(stream.outputs().size(), samples);
    stream.process(std::vector<const float*>(stream.inputs().size(), samples), channels, std::size(samples));
  } catch (const rondel::Error&) {
    // As it should be.
  }
  return rondel::testing::fuzz_model(bytes);
}
