// What a stack of recurrent layers is: its cell, its sizes and the weights that follow from them.
// Names, shapes and gate order are PyTorch's.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rondel/tensor.h"

namespace rondel {

// The kind of cell: a plain (Elman) RNN with ReLU or tanh, an LSTM or a GRU.
enum class RnnMode : uint8_t { RNN_RELU, RNN_TANH, LSTM, GRU };

RONDEL_API std::string_view to_string(RnnMode mode);

// The largest input_size and hidden_size, which are checked before anything is allocated.
inline constexpr int64_t kMaxRnnWidth = int64_t{1} << 24;
// The largest num_layers, which is checked before anything is allocated.
inline constexpr int64_t kMaxRnnLayers = 4096;

// The cell, sizes and options of a stack of recurrent layers.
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
  // Whether to apply layer normalisation to W_ih x and W_hh h, each over all its gates, followed by a gain
  // and the usual bias. In an LSTM, c is also normalised before its tanh.
  bool layer_norm = false;
  // The probability of dropout, in training, on the h that W_hh multiplies. Each sequence keeps one mask for
  // all its steps.
  double recurrent_dropout = 0.0;

  int64_t directions() const { return bidirectional ? 2 : 1; }
  // The number of features of h.
  int64_t state_size() const { return proj_size > 0 ? proj_size : hidden_size; }
  // The number of features of y, which has the forward direction's and then the reverse direction's.
  int64_t output_size() const { return directions() * state_size(); }
};

// The name and the shape of one weight.
struct RnnWeightInfo {
  std::string name;  // such as "weight_hh_l1_reverse"
  Shape shape;
};

// Lists the weights of a configuration, in the order of PyTorch's state dict. With layer_norm, each
// direction's weights are followed by gain_ih, gain_hh and, in an LSTM, gain_c and shift_c. Throws if the
// configuration is invalid.
RONDEL_API std::vector<RnnWeightInfo> weight_infos(const RnnConfig& config);

// The number of values that the tape holds for each row of x, except with cuDNN. Throws if the configuration
// is invalid.
RONDEL_API int64_t tape_width(const RnnConfig& config);

}  // namespace rondel
