// The inside of a Stream.
#pragma once

#include <atomic>

#include "rondel/stream.h"
#include "runtime/model_data.h"

namespace rondel {

// Memory for one value, which grows only when it must.
struct Slot {
  DType dtype = DType::float32;
  Shape shape;
  Storage bytes;
  std::byte* data = nullptr;

  void fit(DType new_dtype, std::span<const int64_t> new_shape);
  TensorView view() const { return {data, dtype, shape}; }
};

struct Batching;

struct StreamData {
  struct State {
    size_t input;  // among the model's
    size_t output;
    Slot value = {};
    Shape first_shape = {};
    bool is_guessed = false;  // nothing gave one of its sizes
  };

  // Keeps a second caller out for a scope, without waiting.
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
  // Makes `slots` the results and the state.
  void commit();
  void step(std::span<const TensorView> frame);
  // Plans for inputs of these sizes, and takes all the memory that steps on them need.
  void prepare(std::span<const TensorView> frame);
  void size_state();

  Model model;
  const ModelData& shared;
  Streaming streaming;
  PlanSettings settings;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<size_t> input_places;  // among the model's ports
  std::vector<size_t> output_places;
  std::vector<State> states;
  bool has_state_sizes = false;
  bool has_stepped = false;

  std::vector<TensorView> arguments;  // for each of the model's inputs
  std::vector<Slot> slots;            // and outputs
  std::vector<void*> addresses;
  std::vector<Slot> result_slots;  // apart, so that a result can be the next input
  std::vector<TensorView> results;
  std::vector<SharedPlan> plans;  // its own list, which needs no lock
  Slot arena;
  std::shared_ptr<const Batching> batching;
  mutable std::atomic<bool> is_busy{false};

 private:
  void adopt(const SharedPlan& plan);
  bool attempt(const Plan& plan);
};

}  // namespace rondel
