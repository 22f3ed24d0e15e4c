// Streams raw float32 samples from the standard input through a model, and prints a result for each frame.
//
//   rondel convert silero_vad.onnx vad.rondel --state state=stateN --fix sr=16000 --rate 16000
//       --window 576 --hop 512
//   sox speech.wav -r 16000 -c 1 -t f32 - | ./stream vad.rondel
#include <rondel/stream.h>

#include <algorithm>
#include <cstdio>

int main(int count, char** words) try {
  const rondel::Model model = rondel::Model::load(count == 2 ? words[1] : "vad.rondel");
  const rondel::Framing framing = model.streaming().framing.value();
  rondel::Stream stream(model);

  std::vector<float> window(framing.window);
  const int64_t shape[] = {1, framing.window};
  const rondel::TensorView frame{window.data(), rondel::DType::float32, shape};
  // Nothing in this loop allocates, locks or calls the system, bar the reading and printing.
  while (std::fread(&window[framing.window - framing.hop], framing.hop * sizeof(float), 1, stdin) == 1) {
    std::printf("%.6f\n", stream.step({&frame, 1})[0].values()[0]);
    std::shift_left(window.begin(), window.end(), framing.hop);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
