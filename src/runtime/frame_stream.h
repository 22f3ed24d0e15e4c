// FrameStream, a stream whose state is some of the model's own inputs and outputs.
#pragma once

#include "runtime/stream_data.h"

namespace rondel {

class FrameStream final : public StreamData {
 public:
  FrameStream(const Model& of, Streaming how, const StreamOptions& options);

  void gather(std::span<const TensorView> frame) override;
  void commit() override;
  bool prepare(std::span<const TensorView> frame) override;
  void reserve(const ByName<Shape>& largest) override;  // in reserve.cc
  std::span<const TensorView> flush() override { return {}; }
  void reset_state() override;
  void reset_row(int64_t row) override;
  std::span<const TensorView> state_views() override;
  void restore(std::span<const TensorView> state) override;
  int64_t most_state_bytes() override;

 private:
  // A value that is carried from an output of one step to an input of the next.
  struct State {
    size_t input;   // an index among the model's inputs
    size_t output;  // an index among the model's outputs
    Slot value = {};
    Shape first_shape = {};  // the shape that a reset restores
    Tensor initial = {};     // in that shape, unless it is zeros
  };
  // An axis of one of `inputs`, as it was when the state got its sizes.
  struct InputAxis {
    int64_t size;
    bool is_free = false;  // the state's shape is known not to depend on it
  };

  // Throws if a state's input cannot take its own.
  void fit_slots(std::span<const TensorView> shapes) override;
  void reserve_slots(std::span<const TensorView> shapes) override;
  // Gives the state the shapes that `arguments` imply, and its first values. Returns the port of a state
  // whose shape cannot be inferred, or null.
  const Port* size_state();
  void set_first_shape(State& state, Shape shape);
  // Whether the state would have other shapes, if it were sized for `views`.
  bool needs_other_state(std::span<const TensorView> views);
  // Sizes the state for `arguments`, if that is still to be done, and puts it among them.
  void gather_state();

  std::vector<State> states_;  // in the order of their names
  std::vector<TensorView> state_views_;
  bool has_state_sizes_ = false;
  bool is_fresh_ = true;                           // the state is the first
  std::vector<std::vector<InputAxis>> sized_for_;  // empty if the state's sizes do not come from the inputs
  // Set if the state's sizes did not come from the current inputs, so that it is sized again after a reset.
  bool is_resized_ = false;
  std::vector<Shape> last_shapes_;  // of `inputs`, in the last step
};

// In stream_sizes.cc. The shape of each state, in the order of their names, for these values of the other
// inputs. If one cannot be inferred, its port.
std::variant<std::vector<Shape>, const Port*> state_shapes(const ModelData& model, const Streaming& streaming,
                                                           graph::ValueInfos inputs);
// In stream_sizes.cc. The value of a named size that one of the equations demands.
std::optional<int64_t> solve(const graph::Dim& size, const std::vector<graph::Constraint>& constraints);
// In stream_sizes.cc. Fixes the open sizes of an input, so that it holds one frame of audio.
void size_audio_frame(Port& port, const Framing& framing, const std::vector<Port>& states);
// In stream_sizes.cc. Says how to give the shape that `state_shapes` could not infer.
[[noreturn]] void refuse_open_state(const Port& port);

// In restarts.cc. Throws if a recurrent node would lose its state at each frame, unless
// Streaming::independent says that this is meant.
void check_nothing_restarts(const ModelData& model, const Streaming& streaming);

}  // namespace rondel
