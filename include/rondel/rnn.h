// Stacked RNN, LSTM and GRU layers, forward and backward.
//
//   rondel::Rnn lstm({.mode = rondel::RnnMode::LSTM, .input_size = 8, .hidden_size = 32});
//   const rondel::RnnInput input{.x = x, .training = true};
//   const rondel::RnnOutput output = lstm.forward(input);
//   const rondel::RnnGradients gradients = lstm.backward(input, output.tape, {.y = dy});
//
// An Rnn holds weights and nothing else, so any number of threads may call one at once. float32 runs on
// the tuned kernels, and float64 on a plain, slow reference. All tensors of a call are contiguous, and on the
// weights' device. Bad input throws rondel::Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "rondel/error.h"
#include "rondel/execution.h"
#include "rondel/random_state.h"
#include "rondel/rnn_config.h"
#include "rondel/tensor.h"

namespace rondel {

// Sequences without padding, as in PyTorch's PackedSequence: step by step, longest sequence first.
struct RnnPacking {
  std::vector<int64_t> batch_sizes = {};  // [steps] how many sequences have each step
  // [batch] the row of h and c that belongs to each sequence; empty if they are in the same order.
  std::vector<int64_t> sorted_indices = {};
};

struct RnnInput {
  // [steps, batch, input_size]; [batch, steps, input_size] if batch_first; [rows, input_size] if packed.
  Tensor x = {};
  Tensor h = {};  // [num_layers * directions, batch, state_size]; zeros if left out
  Tensor c = {};  // [num_layers * directions, batch, hidden_size], LSTM only; zeros if left out
  // [batch] the steps of each row, from 0 to all. Past them x is not read and y is zero.
  std::optional<std::vector<int64_t>> lengths = {};
  std::optional<RnnPacking> packing = {};
  bool training = false;    // applies dropout, and has `forward` keep a tape
  RandomState random = {};  // where dropout starts to draw
  // bool, shaped as x without its features. A marked step starts an episode: every layer's state is zeroed
  // before it, and the reverse direction's after it, so that nothing crosses the boundary.
  Tensor resets = {};
  bool return_c_sequence = false;  // LSTM only
};

// What the backward pass needs from the forward pass. Valid for this release only.
struct RnnTape {
  Tensor values = {};  // of Rnn::tape_shape
  // The input's, as they were for the forward pass.
  bool training = false;
  RandomState random = {};
};

struct RnnOutput {
  Tensor y = {};  // shaped as x, with output_size features
  Tensor h = {};  // the state after each row's own last step
  Tensor c = {};
  RnnTape tape = {};
  // Where dropout stopped. Pass it in with the next batch, or that batch gets the same masks.
  RandomState random = {};
  // The last layer's c after each step, shaped as x with directions * hidden_size features.
  Tensor c_sequence = {};
};

// The gradient of the loss for each output. One that is left out counts as zero.
struct RnnOutputGradients {
  Tensor y = {};
  Tensor h = {};
  Tensor c = {};
  Tensor c_sequence = {};
};

// The gradient of the loss for each input, shaped as that input.
struct RnnGradients {
  Tensor x = {};
  Tensor h = {};
  Tensor c = {};
  std::vector<Tensor> weights = {};  // in the order of Rnn::weights()
};

// The factors that dropout applies: 0 or 1 / (1 - p).
struct RnnDropoutMasks {
  std::vector<Tensor> between_layers = {};  // for the output of each layer but the last, shaped as y
  Tensor recurrent = {};                    // shaped as h
};

class Rnn {
 public:
  // float32 weights, uniform in +-1/sqrt(hidden_size); gains are 1 and shift_c is 0.
  explicit Rnn(const RnnConfig& config, uint64_t seed = 0);

  // Shares `weights`, which follow weight_infos(config).
  Rnn(const RnnConfig& config, std::vector<Tensor> weights);

  const RnnConfig& config() const { return config_; }
  DType dtype() const { return weights_.front().dtype(); }

  Device device() const { return weights_.front().device(); }

  // With copies of the weights, unless they are there already.
  Rnn to(Device device) const;

  // Change their values between calls to train; each call reads them afresh.
  const std::vector<Tensor>& weights() const { return weights_; }
  const Tensor& weight(std::string_view name) const;

  RnnOutput forward(const RnnInput& input, const RunOptions& options = {}) const;

  // x, the lengths, the resets and the weights must be as they were for `forward`. The tape is not changed.
  RnnGradients backward(const RnnInput& input, const RnnTape& tape, const RnnOutputGradients& upstream,
                        const RunOptions& options = {}) const;

  // The same into the caller's tensors, which must not overlap each other or the inputs. Any may be left
  // out, and work that only it needs is then skipped; `gradients.weights` may also be empty. A tape is kept
  // if `output.tape.values` is there, also outside training.
  void forward_into(const RnnInput& input, RnnOutput& output, const RunOptions& options = {}) const;
  void backward_into(const RnnInput& input, const RnnTape& tape, const RnnOutputGradients& upstream,
                     const RnnGradients& gradients, const RunOptions& options = {}) const;

  // What `forward_into` expects of a tape: [rows of x, tape_width(config)], or one axis for cuDNN.
  Shape tape_shape(const RnnInput& input, const RunOptions& options = {}) const;

  // Those that `forward` draws for this input; empty where no dropout applies.
  RnnDropoutMasks dropout_masks(const RnnInput& input, const RunOptions& options = {}) const;

 private:
  RnnConfig config_;
  std::vector<Tensor> weights_;
};

}  // namespace rondel
