// CausalStream, a stream of a model that was written for whole clips. It runs the model's conversion (see
// causal/conversion.h), holds its rings, and tells it at each step how many frames each node is to make.
#pragma once

#include "causal/conversion.h"
#include "runtime/ring_buffer.h"
#include "runtime/stream_data.h"

namespace rondel {

// A conversion for one set of the sizes other than time, with its plans. A model's streams share it.
struct ConvertedModel {
  ConvertedModel(const ModelData& original, causal::Request request);

  causal::Conversion conversion;
  Model model;
};

class CausalStream final : public StreamData {
 public:
  CausalStream(const Model& of, Streaming how, const StreamOptions& options);

  void gather(std::span<const TensorView> frame) override;
  void commit() override;
  void step(std::span<const TensorView> frame) override;  // in causal_pieces.cc
  bool prepare(std::span<const TensorView> frame) override;
  void reserve(const ByName<Shape>& largest) override;  // in causal_reserve.cc
  std::span<const TensorView> flush() override;
  int64_t delay() const override { return conversion().delay(); }
  std::vector<std::optional<int64_t>> time_axes() const override;

  // In causal_state.cc.
  void reset_state() override;
  void reset_row(int64_t row) override;
  std::span<const TensorView> state_views() override;
  void restore(std::span<const TensorView> state) override;
  int64_t most_state_bytes() override;

  std::vector<plan::Axes> batch_candidates(int64_t rows) const override;
  graph::ValueId appended_to(size_t argument) const override;
  bool is_batched_as(const std::vector<Shape>& shapes) const override;

  // Throws while the sizes of the inputs are needed, and not known.
  const causal::Conversion& conversion() const;

 private:
  static constexpr int64_t kNotStarted = -1;  // the position before the step that makes the padding in front

  struct Buffer {
    RingBuffer memory;
    Tensor first = {};     // the frames that it holds after a reset
    Interval frames = {};  // of the clip, that the reader gets in this step
    // The first one's index in the ring, their number, and the number of all the ring's frames.
    int64_t window[3] = {};
  };

  // The working memory of a step whose block is cut into pieces.
  struct Pieces {
    std::vector<TensorView> block;  // for each of `inputs`
    std::vector<Slot> inputs;       // one piece of each
    std::vector<Slot> joined;       // for each of `outputs`, the results of all the pieces
    std::vector<Slot> state;        // from before the block, in case a piece fails
    std::vector<TensorView> state_views;
    // These two stand in for the stream's own meanwhile, since the last step's results may be the block.
    std::vector<Slot> result_slots;
    std::vector<TensorView> results;
  };

  // In causal_pieces.cc: the most frames to run at once, and the parts of a step on more.
  int64_t piece_frames() const;
  void step_in_pieces(int64_t frames);
  void run_pieces(int64_t frames);

  // Converts the model for inputs of these shapes, whose sizes along time do not count.
  void convert(const std::vector<Shape>& shapes);
  // Makes the rings, and the first state.
  void start();
  // Converts and starts again if the inputs in `arguments` need it. Returns their number of frames.
  int64_t fit_inputs();
  // Sets the extra arguments for a step from this position. Without `frames`, it is the last step.
  void schedule(int64_t position, std::optional<int64_t> frames);
  // Does so for the next step, and makes room for it in each ring.
  void schedule_step(std::optional<int64_t> frames);
  // Does so for planning: the rings take the memory, and their arguments have no data.
  void schedule_sizes(int64_t position, int64_t frames);
  // Takes a step without frames, on the inputs' last values.
  void step_without_frames(bool is_last);
  // Copies in a state for the current conversion.
  void restore_at(int64_t position, std::span<const TensorView> state);
  // How many frames a ring holds at a position, and the most at any.
  int64_t held_at(size_t ring, int64_t position) const;
  int64_t most_held(size_t ring) const;
  size_t ring_argument(size_t ring) const { return model.inputs().size() + 2 * ring; }

  std::shared_ptr<const ConvertedModel> converted_;
  std::string conversion_error_;      // why there is none yet
  std::vector<int64_t> input_axes_;   // the time axis of each of `inputs`, or -1
  std::vector<Tensor> first_states_;  // the values of the inputs that the model's author carried
  std::vector<Slot> last_inputs_;  // for each of `inputs`: no frames, or the last value of one without time
  std::vector<Shape> row_shapes_;  // for each of `inputs`, with one frame
  bool has_started_ = false;       // the rings exist
  bool is_fresh_ = true;           // the state is the first
  int64_t position_ = kNotStarted;
  int64_t first_position_ = kNotStarted;
  int64_t next_position_ = 0;
  int64_t longest_piece_ = 0;  // in frames
  Pieces pieces_;
  std::vector<Buffer> buffers_;
  std::vector<Interval> frames_;  // that the scheduled step makes, on each timeline
  std::vector<Shape> operands_;
  std::vector<int64_t> operand_sizes_;

  Shape header_;  // the state's first tensor: the position, and then each input's rank and shape
  int64_t header_size_ = 0;
  std::vector<TensorView> state_views_;
};

}  // namespace rondel
