// Running a model one frame at a time. All state lives in the Stream, so a model can have any number of
// streams, on any threads. A stream takes one call at a time; a second, concurrent call throws.
#pragma once

#include "rondel/model.h"

namespace rondel {

// The settings of one stream.
struct StreamOptions {
  // Additions to what the model records. Giving any state, or `independent`, replaces the recorded state.
  // Giving any time axis, or `independent`, replaces the recorded ones.
  Streaming streaming = {};
  int threads = 1;  // 0 means default_threads()
  // The stream's precision; by default the model's.
  std::optional<Precision> precision = {};
};

// Runs a model frame by frame, and carries its state from each frame to the next.
class RONDEL_API Stream {
 public:
  // Makes a stream whose state starts at zero, or at Streaming::initial. If every input's size is known, the
  // plan is made here, and otherwise at the first step. Throws if a recurrent op would start again at each
  // frame, unless Streaming::independent is set. With Streaming::time, throws if an output needs the whole
  // clip.
  explicit Stream(const Model& model, const StreamOptions& options = {});
  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  // The inputs that a step takes: those of the model that are neither state nor fixed.
  const std::vector<Port>& inputs() const;
  // The outputs that a step gives: those of the model that are not state.
  const std::vector<Port>& outputs() const;

  // Runs one frame, with a view for each of inputs(), and returns results(). On an error the state is
  // unchanged. On one thread, and with sizes that it has met or that `reserve` covers, it allocates nothing,
  // takes no lock and makes no system call.
  //
  // With Streaming::time, a step takes any number of frames, and gives all the outputs' frames that are
  // ready. Joined in order, with those of `flush`, they have the bits of a run on the whole clip.
  std::span<const TensorView> step(std::span<const TensorView> inputs);
  // A view for each of outputs() from the last step, valid until the next step has ended.
  std::span<const TensorView> results() const;

  // With Streaming::time, ends the clip, and returns the frames that were waiting for later ones. Throws if
  // the model does not take a clip of that length. Any other stream returns nothing. Then resets the stream.
  std::span<const TensorView> flush();
  // How many frames of input an output's frame may wait for; 0 for a causal model.
  int64_t delay() const;
  // For each of outputs(), its time axis. An output without one, such as a final state, is for the clip so
  // far.
  std::vector<std::optional<int64_t>> time_axes() const;

  // Takes a step for each slice along the inputs' first axis, and stacks the results.
  std::vector<Tensor> run_frames(std::span<const TensorView> inputs);
  // Cuts a clip by the Framing into ceil(samples / hop) frames, takes a step for each, and stacks the
  // results. Zeros fill the last frame.
  std::vector<Tensor> run_clip(std::span<const float> samples);

  // Readies the stream for all sizes up to these, so that no step on them allocates. Each open size may then
  // be anything from 1 to its maximum; those with the same name and maximum must be equal. `largest` needs a
  // shape for each of inputs() that has an open size, and may have one for a state that grows. Sizes that
  // depend on the inputs' values are not covered.
  void reserve(const ByName<Shape>& largest);

  // Goes back to the first state, without allocating. The next step may have another batch size.
  void reset();
  // Does so for one row of a batch. Throws if the model has no batch axis, or the rows of a stream with
  // Streaming::time share more than their position, as they do with strides or a delay. Only the first call
  // for a batch size allocates.
  void reset(int64_t row);

  // The names and dtypes of the state's tensors. Inputs that are state are in the order of their names.
  const std::vector<Port>& state_ports() const;
  // A copy of the state, by the names of state_ports(), which are left out while their sizes are not known.
  // With random ops it also has the number of the call, as "rondel.call".
  NamedTensors state() const;
  // Restores what `state` gave, from any stream of this model.
  void set_state(const NamedTensors& state);

  // The most bytes that save_state writes, for as long as the state keeps its sizes.
  size_t state_bytes() const;
  // As `state` and `set_state`, but with no allocation, lock or system call. The bytes are for streams of
  // this model in this release. Returns how many it wrote.
  size_t save_state(std::span<std::byte> bytes) const;
  void load_state(std::span<const std::byte> bytes);

 private:
  friend struct StreamData;
  std::unique_ptr<struct StreamData> data_;
};

// Steps streams of one model together. Each gets the bits that it would get alone, in its Stream::results.
// `inputs` has each stream's views in turn. The streams run as one batch if the model has a batch axis and
// their sizes agree, and otherwise are spread over the threads. On an error no state changes.
RONDEL_API void step_many(std::span<Stream* const> streams, std::span<const TensorView> inputs,
                          const RunOptions& options = {});

}  // namespace rondel
