// What a stack of recurrent layers is: its cell, its sizes and the weights that follow from them.
// Names, shapes and gate order are PyTorch's.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rondel/tensor.h"

namespace rondel {

enum class RnnMode : uint8_t { RNN_RELU, RNN_TANH, LSTM, GRU };

std::string_view to_string(RnnMode mode);

// The mode with exactly this name, such as "RNN_TANH".
RnnMode parse_rnn_mode(std::string_view name);

// Limits on a configuration, checked before anything is allocated.
inline constexpr int64_t kMaxRnnWidth = int64_t{1} << 24;  // input_size and hidden_size
inline constexpr int64_t kMaxRnnLayers = 4096;

struct RnnConfig {
  RnnMode mode = RnnMode::LSTM;
  int64_t input_size = 0;
  int64_t hidden_size = 0;
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;  // x and y are [batch, steps, features]; states are not affected
  double dropout = 0.0;      // on the output of each layer but the last, in training
  bool bidirectional = false;
  int64_t proj_size = 0;  // LSTM only: h is projected to this size; 0 for none
  // Normalises W_ih x and W_hh h, each over all its gates, then applies a gain and the usual bias. In an LSTM
  // it also normalises c before its tanh.
  bool layer_norm = false;
  // In training, drops from the h that W_hh multiplies, with one mask for each sequence.
  double recurrent_dropout = 0.0;

  int64_t directions() const { return bidirectional ? 2 : 1; }
  // Features of h.
  int64_t state_size() const { return proj_size > 0 ? proj_size : hidden_size; }
  // Features of y: the forward direction's, then the reverse direction's.
  int64_t output_size() const { return directions() * state_size(); }
};

struct RnnWeightInfo {
  std::string name;  // such as "weight_hh_l1_reverse"
  Shape shape;
};

// The weights of a configuration, in the order of PyTorch's state dict. With layer_norm, each direction's
// are followed by gain_ih, gain_hh and, in an LSTM, gain_c and shift_c. Throws if it is invalid.
std::vector<RnnWeightInfo> weight_infos(const RnnConfig& config);

// The values that training keeps for each row of x, except through cuDNN. Throws if the configuration is
// invalid.
int64_t tape_width(const RnnConfig& config);

}  // namespace rondel
