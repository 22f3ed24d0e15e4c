// StreamData, the private state of a Stream: what its two kinds share. A FrameStream carries the state that a
// model's author named. A CausalStream converts a model that was written for whole clips.
#pragma once

#include <atomic>

#include "rondel/stream.h"
#include "runtime/model_data.h"

namespace rondel {

// In the state of a model that has random ops: the number of the next call, as uint64.
inline constexpr const char* kCallName = "rondel.call";

struct StreamData {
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

  // Special values among the candidates for an argument's batch axis. kSameForAll marks an argument that has
  // no batch axis, as all the streams share it.
  static constexpr int64_t kSameForAll = -1;
  static constexpr int64_t kAsItsFrames = -2;  // a ring, which has the batch where its frames do

  static std::unique_ptr<StreamData> make(const Model& model, const StreamOptions& options);
  static StreamData& of(const Stream& stream) { return *stream.data_; }
  virtual ~StreamData() = default;

  // Sets `arguments` for a step on these inputs.
  virtual void gather(std::span<const TensorView> frame) = 0;
  // Runs `graph` on `arguments` into `slots`, and leaves the state as it is.
  void run();
  // Moves the outputs in `slots` to the results and the state.
  virtual void commit();
  // Calls gather, run and commit.
  virtual void step(std::span<const TensorView> frame);

  // Plans for inputs of these sizes, and takes the memory that steps on them need. It runs nothing on them,
  // so they need no data. Returns whether that has given `slots` the shapes of the outputs, which it cannot
  // if they depend on data.
  virtual bool prepare(std::span<const TensorView> frame) = 0;
  // These are as in Stream.
  virtual void reserve(const ByName<Shape>& largest) = 0;
  virtual std::span<const TensorView> flush() = 0;
  virtual int64_t delay() const { return 0; }
  virtual std::vector<std::optional<int64_t>> time_axes() const {
    return std::vector<std::optional<int64_t>>(outputs.size());
  }
  void reset();
  virtual void reset_row(int64_t row) = 0;

  // A view for each of `state_ports`, or none while their sizes are not known. They last until the next call.
  virtual std::span<const TensorView> state_views() = 0;
  // Copies in a state like that. Changes nothing if it throws.
  virtual void restore(std::span<const TensorView> state) = 0;
  // The most bytes in those views.
  virtual int64_t most_state_bytes() = 0;

  // For each of `arguments`, the axes that could be the batch, if that has so many rows.
  virtual std::vector<plan::Axes> batch_candidates(int64_t rows) const;
  // The value that is appended to an argument that a step writes, or else kAbsent.
  virtual graph::ValueId appended_to(size_t /*argument*/) const { return graph::kAbsent; }
  // Whether arguments of these shapes are batched as the current ones are. Allocates nothing.
  virtual bool is_batched_as(const std::vector<Shape>& shapes) const;

  Model model;
  Streaming streaming;
  PlanSettings settings;
  std::vector<Port> inputs;          // the model's, without the state and the fixed inputs
  std::vector<Port> outputs;         // the model's, without the state
  std::vector<size_t> input_places;  // the index of each of `inputs` among the model's
  std::vector<Port> state_ports;
  uint64_t* call_number = nullptr;  // in the fixed value of kSeedInput, if there is one
  bool is_planned = false;          // it has planned or stepped with the sizes of its state

  const ModelData* graph;  // that a step runs: the model's own, or its conversion
  std::optional<Runner> runner;
  std::vector<TensorView> arguments;  // for each of the graph's inputs
  std::vector<Slot> slots;            // for each of the graph's outputs
  std::vector<size_t> output_places;  // the index of each of `outputs` among the graph's
  std::vector<Slot> result_slots;     // separate from `slots`, so that a result can be the next input
  std::vector<TensorView> results;

  std::shared_ptr<const Batching> batching;  // how step_many can batch this stream, once that is known
  std::shared_ptr<const Batching> own_rows;  // the batch within its own arguments
  std::vector<TensorView> loaded_views;      // working memory of Stream::load_state
  Shape loaded_sizes;
  mutable std::atomic<bool> is_busy{false};

 protected:
  StreamData(const Model& of, Streaming how, const StreamOptions& options);

  // Goes back to the first state, and leaves the number of the call as it is.
  virtual void reset_state() = 0;
  // Checks a step's inputs, and puts them among `arguments`.
  void gather_inputs(std::span<const TensorView> frame, bool needs_data = true);
  // Plans for `views`, which stand for `arguments`, and takes the memory. Returns null if the plan cannot be
  // made without their values.
  SharedPlan prepare_for(std::span<const TensorView> views, std::vector<SharedPlan>* refusals = nullptr);
  // Gives `slots` these dtypes and shapes.
  virtual void fit_slots(std::span<const TensorView> shapes);
  // As fit_slots, and makes the slots that those are swapped with as large.
  virtual void reserve_slots(std::span<const TensorView> shapes);
  void set_state_ports(std::vector<Port> ports);

 private:
  uint64_t first_call_number_ = 0;
};

}  // namespace rondel
