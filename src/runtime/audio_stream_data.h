// AudioStreamData, the private state of an AudioStream.
//
// Samples are numbered from the start of the clip. Frame i covers `window` of them from i * hop - context on.
// A model with a time axis of samples is the case of one sample a frame, and takes many frames at a step.
#pragma once

#include "rondel/audio_stream.h"
#include "runtime/spectra.h"
#include "runtime/stream_data.h"

namespace rondel {

class AudioStreamData {
 public:
  AudioStreamData(const Model& model, const AudioOptions& options);  // in audio_layout.cc

  int64_t process(std::span<const float* const> from, std::span<float* const> to, int64_t count);
  int64_t finish(std::span<float* const> to);
  void reset();
  // Throws unless `counts` could be this stream's.
  void check_counts(std::span<const int64_t> other) const;

  enum Count : uint8_t { kTaken, kSteps, kIsFinished, kFirstMade };

  Stream stream;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  int64_t latency = 0;
  int64_t longest_tail = 0;
  // All the state beside the stream's. The counts are of the samples taken, the frames that the model has
  // got, whether the clip has ended, and the frames that each output has given.
  std::vector<int64_t> counts;
  std::vector<float> samples;  // a ring for each input, and two for each output: its sums and their weights
  std::vector<int64_t> loaded_counts;  // working memory of AudioStream::load_state

 private:
  struct Input {
    DType dtype;
    Shape shape;  // of a step
    std::optional<int64_t> time_axis;
    Slot converted = {};  // in another dtype than float32
  };
  struct Output {
    size_t index;  // among the stream's outputs
    Shape shape;   // of one frame
    std::optional<int64_t> time_axis;
    int64_t length;  // the samples that a frame gives: the window, or only its newest hop
  };

  // In audio_layout.cc.
  void add_inputs();
  void add_output(size_t index, bool is_asked_for);

  float& at(size_t ring, int64_t position) {
    return samples[ring * ring_size_ + (position & (ring_size_ - 1))];
  }
  void check_channels(size_t inputs, size_t outputs) const;
  // The sample at any position. Outside the clip so far it is zero, or for an STFT the clip's reflection.
  float sample(size_t input, int64_t position);
  // How many samples must have come before the next frame can be cut.
  int64_t samples_needed() const;
  void step(int64_t frames, bool is_reported = true);
  void add_results(std::span<const TensorView> results);
  void add_frame(size_t output, const float* frame);
  // Writes the outputs' samples from `first` on, and clears them.
  void emit(std::span<float* const> to, int64_t offset, int64_t first, int64_t count);

  Framing framing_;
  bool is_by_sample_ = false;
  int64_t max_block_;
  std::function<void(std::span<const TensorView>)> on_step_;
  std::optional<Spectra> spectra_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  int64_t ring_size_ = 1;  // a power of two
  std::vector<float> window_;
  std::vector<float> frames_;  // a step's values for each input in turn, and then those of one output frame
  int64_t frame_room_ = 0;
  std::vector<TensorView> views_;
};

}  // namespace rondel
