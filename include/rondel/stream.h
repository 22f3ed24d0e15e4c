// Running a model one frame at a time. All state lives in the Stream, so a model can have any number of them,
// on any threads. One stream takes one call at a time; a second is an error.
#pragma once

#include "rondel/model.h"

namespace rondel {

struct StreamOptions {
  // These add to what the model records. Giving any state replaces the recorded state.
  Streaming streaming = {};
  int threads = 1;  // 0 means default_threads()
  std::optional<Precision> precision = {};
};

class Stream {
 public:
  // State starts at zero. If every input's size is known, the stream plans here; else at its first step.
  explicit Stream(const Model& model, const StreamOptions& options = {});
  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  // The model's ports that are neither state nor fixed.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  // Takes a view for each of inputs(), and returns results(). On an error the state is unchanged. On one
  // thread, and with sizes that it has planned for, it allocates nothing, takes no lock and makes no system
  // call. (Where values decide a shape, as a Slice's bounds do, each new one needs a plan too.)
  std::span<const TensorView> step(std::span<const TensorView> inputs);
  // A view for each of outputs() from the last step, valid until the next has ended.
  std::span<const TensorView> results() const;

  // Takes a step for each slice along the inputs' first axis, and stacks the results.
  std::vector<Tensor> run_frames(std::span<const TensorView> inputs);
  // The same for samples, which the framing cuts into ceil(samples / hop) frames; zeros fill the last.
  std::vector<Tensor> run_clip(std::span<const float> samples);

  void reset();
  // A copy, by the names of the inputs. Empty while the state's sizes are not known.
  NamedTensors state() const;
  // Takes what `state` gave, from any stream of this model.
  void set_state(const NamedTensors& state);

 private:
  friend struct StreamData;
  std::unique_ptr<struct StreamData> data_;
};

// Steps streams of one model together; each gets the bits that it would get alone, and holds its results().
// `inputs` has each stream's views in turn. They run as one batch if the model has a batch axis and their
// sizes agree, and else are spread over the threads. On an error no state changes.
void step_many(std::span<Stream* const> streams, std::span<const TensorView> inputs,
               const RunOptions& options = {});

}  // namespace rondel
