// What follows from an RnnConfig. A "unit" of a stack is one direction of one layer, numbered
// layer * directions + direction, as PyTorch numbers the rows of a state.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/layer.h"
#include "base/fail.h"
#include "rondel/rnn_config.h"

namespace rondel {

template <class... Parts>
[[noreturn]] void fail_in(const RnnConfig& config, const Parts&... parts) {
  fail(to_string(config.mode), ": ", parts...);
}

// What all the tensors of a call have in common.
struct Place {
  DType dtype = DType::float32;
  Device device = kCpu;

  friend bool operator==(const Place&, const Place&) = default;
};

void validate(const RnnConfig& config);

// Throws unless `tensor`, if it is there, is contiguous and has this shape and place.
void check_tensor(const RnnConfig& config, std::string_view name, const Tensor& tensor, const Shape& shape,
                  Place place);

// The same for each of a list that follows weight_infos. `suffix` is added to their names.
void check_weights(const RnnConfig& config, std::span<const Tensor> tensors, Place place,
                   std::string_view suffix);

inline int64_t unit_count(const RnnConfig& config) { return config.num_layers * config.directions(); }

inline LayerShape layer_shape(const RnnConfig& config, int64_t layer, Precision precision = Precision::ieee) {
  return {config.mode,
          layer == 0 ? config.input_size : config.output_size(),
          config.hidden_size,
          config.proj_size,
          config.bias,
          config.layer_norm,
          config.recurrent_dropout > 0.0,
          precision};
}

// Sorts a list that follows weight_infos, or is empty, by unit.
template <class T>
std::vector<LayerWeights<T>> weights_by_unit(const RnnConfig& config, std::span<const Tensor> tensors) {
  std::vector<LayerWeights<T>> units(unit_count(config));
  if (tensors.empty()) return units;
  const LayerShape shape = layer_shape(config, 0);
  auto tensor = tensors.begin();
  for (LayerWeights<T>& unit : units) {
    for_each_weight(shape, unit,
                    [&](const char*, T*& weight, int64_t, int64_t) { weight = (tensor++)->data<T>(); });
  }
  return units;
}

}  // namespace rondel
