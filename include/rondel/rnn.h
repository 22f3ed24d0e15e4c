// Stacked RNN, LSTM and GRU layers, forward and backward.
//
//   rondel::Rnn lstm({.mode = rondel::RnnMode::LSTM, .input_size = 8, .hidden_size = 32});
//   const rondel::RnnInput input{.x = x, .training = true};
//   const rondel::RnnOutput output = lstm.forward(input);
//   const rondel::RnnGradients gradients = lstm.backward(input, output.tape, {.y = dy});
//
// An Rnn holds no state of a sequence, so any number of threads may call one at once. float32 runs on
// the tuned kernels, and float64 on a plain, slow reference. All tensors of a call are contiguous, and on the
// weights' device. Bad input throws rondel::Error.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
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

// The value of RnnInput::random that leaves the choice of dropout masks to the layer.
inline constexpr RandomState kLayersRandomState{.seed = 0x9E3779B97F4A7C15U};

// The inputs of a forward pass. All but x may be left out.
struct RnnInput {
  // The sequences: [steps, batch, input_size]; [batch, steps, input_size] if batch_first; or [rows,
  // input_size] if packed.
  Tensor x = {};
  // The initial hidden state, [num_layers * directions, batch, state_size]; zeros if left out.
  Tensor h = {};
  // An LSTM's initial cell state, [num_layers * directions, batch, hidden_size]; zeros if left out.
  Tensor c = {};
  // The length of each sequence in the batch, from 0 to all the steps. Past it, x is not read and y is zero.
  std::optional<std::vector<int64_t>> lengths = {};
  // The layout of x, if x is packed.
  std::optional<RnnPacking> packing = {};
  bool training = false;  // applies dropout, and has Rnn::forward keep a tape
  // The state that dropout samples its masks from. If it is left out, each forward pass gets new masks, from
  // the layer's seed and the number of such passes before it.
  RandomState random = kLayersRandomState;
  // Marks the steps that start an episode: bool, shaped as x without its features. Every layer's state is
  // zeroed before a marked step, and the reverse direction's after it, so that nothing crosses the boundary.
  Tensor resets = {};
  bool return_c_sequence = false;  // whether to compute RnnOutput::c_sequence; LSTM only
};

// What the backward pass needs from the forward pass. Only the release that made a tape can read it.
struct RnnTape {
  Tensor values = {};       // shaped as Rnn::tape_shape says
  bool training = false;    // RnnInput::training, as it was for the forward pass
  RandomState random = {};  // the state that the forward pass sampled its masks from
};

// The results of a forward pass.
struct RnnOutput {
  Tensor y = {};      // shaped as x, with output_size features
  Tensor h = {};      // the hidden state after each sequence's own last step
  Tensor c = {};      // the cell state after each sequence's own last step; LSTM only
  RnnTape tape = {};  // for Rnn::backward
  // The random state after dropout. If you give RnnInput::random, give this with the next batch.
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

// A stack of recurrent layers and its weights.
class RONDEL_API Rnn {
 public:
  // Makes new float32 weights, uniform in +-1/sqrt(hidden_size). With layer_norm, gains are 1 and shift_c is
  // 0.
  explicit Rnn(const RnnConfig& config, uint64_t seed = 0);

  // Uses the given weights without copying them. They must match weight_infos(config), in order.
  Rnn(const RnnConfig& config, std::vector<Tensor> weights);

  const RnnConfig& config() const { return config_; }
  DType dtype() const { return weights_.front().dtype(); }

  Device device() const { return weights_.front().device(); }

  // Returns the layer on another device. The weights are copied, unless they are on that device already.
  Rnn to(Device device) const;

  // The weights, in the order of weight_infos. To train, change their values between calls; each call reads
  // them afresh.
  const std::vector<Tensor>& weights() const { return weights_; }
  // The weight with this name, such as "weight_hh_l0".
  const Tensor& weight(std::string_view name) const;

  // Runs the layers over a batch of sequences, and returns the results in new tensors.
  RnnOutput forward(const RnnInput& input, const RunOptions& options = {}) const;

  // Computes the gradients of the inputs and the weights from `upstream`, those of the outputs. x, the
  // lengths, the resets and the weights must be as they were for `forward`. The tape is not changed.
  RnnGradients backward(const RnnInput& input, const RnnTape& tape, const RnnOutputGradients& upstream,
                        const RunOptions& options = {}) const;

  // As `forward`, but writes to the caller's tensors, which must not overlap each other or the inputs. Any
  // output may be left out, and work that only it needs is then skipped. A tape is kept if
  // `output.tape.values` is defined, even outside training.
  void forward_into(const RnnInput& input, RnnOutput& output, const RunOptions& options = {}) const;
  // As `backward`, but writes to the caller's tensors, which must not overlap each other or the inputs. Any
  // gradient may be left out, and work that only it needs is then skipped; `gradients.weights` may also be
  // empty.
  void backward_into(const RnnInput& input, const RnnTape& tape, const RnnOutputGradients& upstream,
                     const RnnGradients& gradients, const RunOptions& options = {}) const;

  // The shape of the tape that `forward_into` expects: [rows of x, tape_width(config)], or one axis for
  // cuDNN.
  Shape tape_shape(const RnnInput& input, const RunOptions& options = {}) const;

  // The dropout masks that `forward` applies for this input; empty where no dropout applies. Where it does,
  // `input.random` must be given: for a pass that has run, it is in the tape.
  RnnDropoutMasks dropout_masks(const RnnInput& input, const RunOptions& options = {}) const;

 private:
  // The mode and the random state of a forward pass.
  RnnTape next_dropout_state(const RnnInput& input) const;

  RnnConfig config_;
  std::vector<Tensor> weights_;
  // The seed of the next pass that has dropout and no RnnInput::random. Copies of a layer share it.
  std::shared_ptr<std::atomic<uint64_t>> next_seed_ = std::make_shared<std::atomic<uint64_t>>(0);
};

}  // namespace rondel
