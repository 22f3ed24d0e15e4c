// Running a model in a host's audio callback: blocks of any size in, and as many samples out.
//
// The model either records a Framing, and then gets frames or spectra that are cut here and joined again by
// overlap-add, or has a time axis of samples (Streaming::time), as an amp model has. With both, it gets
// spectra along its time axis.
#pragma once

#include "rondel/stream.h"

namespace rondel {

// The settings of one AudioStream.
struct AudioOptions {
  StreamOptions stream = {};
  // The most samples that the model gets at once. A longer block is cut into pieces.
  int64_t max_block = 512;  // at most 1,048,576
  // The outputs to give as audio. By default, all whose shapes allow that.
  std::optional<std::vector<std::string>> outputs = {};
  // Called with all the model's outputs after each of its steps, such as a probability for each frame.
  std::function<void(std::span<const TensorView>)> on_step = {};
};

// Each of the model's inputs that is neither state nor fixed takes one channel of audio, from -1 to 1. After
// the constructor, and on one thread, `process`, `reset`, `save_state` and `load_state` allocate nothing,
// take no lock and make no system call. It takes one call at a time.
class RONDEL_API AudioStream {
 public:
  explicit AudioStream(const Model& model, const AudioOptions& options = {});
  AudioStream(AudioStream&& other) noexcept;
  AudioStream& operator=(AudioStream&& other) noexcept;
  ~AudioStream();

  // The names of the channels that `process` takes, and of those that it gives.
  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& outputs() const;
  // The model's own stream, whose results() are those of its last step.
  const Stream& stream() const;

  // How many samples the outputs lag behind the inputs. They start with that many zeros.
  int64_t latency() const;
  // How many samples it has taken of this clip.
  int64_t position() const;

  // Takes `samples` from each input, and writes as many to each output. An output may be an input. Returns
  // how many steps the model took. After an error, the stream must be reset.
  int64_t process(std::span<const float* const> inputs, std::span<float* const> outputs, int64_t samples);
  // Ends the clip: writes the samples that were held back, and returns their number. That is latency(),
  // unless a model with a time axis changes a clip's length. The next call of `process` starts a new clip.
  int64_t finish(std::span<float* const> outputs);
  // The most samples that `finish` writes.
  int64_t longest_tail() const;

  void reset();
  // These are as in Stream, and include the samples that are held back.
  NamedTensors state() const;
  void set_state(const NamedTensors& state);
  size_t state_bytes() const;
  size_t save_state(std::span<std::byte> bytes) const;
  void load_state(std::span<const std::byte> bytes);

 private:
  std::unique_ptr<class AudioStreamData> data_;
};

}  // namespace rondel
