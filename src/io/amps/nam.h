// What the architectures of a .nam file share. Its weights are one flat list, in the order that the layers
// take them, and its signals are [1, channels, time].
#pragma once

#include "io/amps/common.h"

namespace rondel::amps {

struct Signal {
  ValueId value;
  int64_t channels;
};

// The weights of a convolution.
struct Filter {
  Tensor weights;  // [outputs, inputs of a group, kernel]
  ValueId bias = graph::kAbsent;
  int64_t groups = 1;
};

// One model of a file, which may be within another.
class NamModel {
 public:
  NamModel(NetworkBuilder& builder, Field model);

  // Adds the model's nodes, and returns its output. Throws unless that takes all of its weights.
  Signal apply(Signal x);
  // The size of the model's input.
  int64_t input_channels() const;

  // The next weights.
  Tensor take(const Shape& shape);
  Filter filter(int64_t inputs, int64_t outputs, bool has_bias, int64_t kernel = 1, int64_t groups = 1);
  // A causal convolution.
  Signal conv(Signal x, const Filter& filter, int64_t dilation = 1);
  // `how` is an activation's name, or an object with its type and its parameters.
  Signal activated(Signal x, Field how);
  // An op on two signals with the same channels.
  Signal combined(const char* op, Signal a, Signal b);
  Signal channels_of(Signal x, int64_t begin, int64_t count) {
    return {part_of(make, x.value, 1, begin, begin + count), count};
  }
  // Names the nodes that are added next.
  void enter(const std::string& layer);

  NetworkBuilder& make;
  Field config;
  // The samples of silence that come before a clip, so that the model has settled when the sound starts.
  int64_t prewarm = 0;

 private:
  Signal lstm(Signal x);
  Signal conv_net(Signal x);
  Signal linear(Signal x);

  Field model_;
  std::string architecture_;
  Tensor weights_;
  int64_t taken_ = 0;
};

// In nam_wavenet.cc.
Signal wavenet(NamModel& model, Signal x);

}  // namespace rondel::amps
