// StreamData, the private state of a Stream.
#pragma once

#include <atomic>

#include "rondel/stream.h"
#include "runtime/model_data.h"

namespace rondel {

struct Batching;

struct StreamData {
  // A value that is carried from an output of one step to an input of the next.
  struct State {
    size_t input;   // an index among the model's inputs
    size_t output;  // an index among the model's outputs
    Slot value = {};
    Shape first_shape = {};  // the shape that a reset restores
  };

  // Marks the stream as busy for a scope. A second caller gets an error, and does not wait.
  class Turn {
   public:
    explicit Turn(const StreamData& stream);
    Turn(Turn&& other) noexcept : stream_(std::exchange(other.stream_, nullptr)) {}
    ~Turn() {
      if (stream_ != nullptr) stream_->is_busy.store(false, std::memory_order_release);
    }

   private:
    const StreamData* stream_;
  };

  StreamData(const Model& of, const StreamOptions& options);
  static StreamData& of(const Stream& stream) { return *stream.data_; }

  // Sets `arguments` for a step on these inputs.
  void gather(std::span<const TensorView> frame);
  // Runs the model on `arguments` into `slots`, and leaves the state as it is.
  void run();
  // Moves the outputs in `slots` to the results and the state.
  void commit();
  // Calls gather, run and commit.
  void step(std::span<const TensorView> frame);
  // Plans for inputs of these sizes, and takes the memory that steps on them need. It runs nothing, so the
  // inputs need no data. Returns whether that has given `slots` the shapes of the outputs, which it cannot if
  // they depend on data.
  bool prepare(std::span<const TensorView> frame);
  // In reserve.cc. See Stream::reserve.
  void reserve(const ByName<Shape>& largest);

  // In stream_sizes.cc. Fixes the open sizes of the stream's only input, so that it holds one audio frame.
  void size_audio_frame();
  // In stream_sizes.cc. Infers the state's shapes from `arguments`, fills the state with zeros, and returns
  // null. If a state's shape cannot be inferred, returns that state's port.
  const Port* size_state();

  Model model;
  const ModelData& shared;
  Streaming streaming;
  Runner runner;
  std::vector<Port> inputs;           // the model's, without the state and the fixed inputs
  std::vector<Port> outputs;          // the model's, without the state
  std::vector<size_t> input_places;   // the index of each of `inputs` among the model's
  std::vector<size_t> output_places;  // the index of each of `outputs` among the model's
  std::vector<State> states;
  uint64_t* call_number = nullptr;  // in the fixed value of kSeedInput, if there is one
  uint64_t first_call_number = 0;
  bool has_state_sizes = false;
  bool has_begun = false;  // it has planned or stepped with the sizes of its state

  std::vector<TensorView> arguments;  // for each of the model's inputs
  std::vector<Slot> slots;            // for each of the model's outputs
  std::vector<Slot> result_slots;     // separate from `slots`, so that a result can be the next input
  std::vector<TensorView> results;
  std::shared_ptr<const Batching> batching;  // how step_many can batch this stream, once that is known
  mutable std::atomic<bool> is_busy{false};

 private:
  // Gives `slots` these dtypes and shapes. Throws if a state's input cannot take its own.
  void fit_slots(std::span<const TensorView> shapes);
  // As fit_slots, and makes the slots that those are swapped with as large.
  void reserve_slots(std::span<const TensorView> shapes);
  // Sizes the state for `arguments`, if that is still to be done, and puts it among them.
  void gather_state();
};

// In restarts.cc. Throws if a recurrent node would lose its state at each frame, unless
// Streaming::independent says that this is meant.
void check_nothing_restarts(const ModelData& model, const Streaming& streaming);

}  // namespace rondel
