// The checks and sizes that follow from an RnnConfig. A "unit" of a stack is one direction of one layer,
// numbered layer * directions + direction, as PyTorch numbers the rows of a state.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "backend/layer.h"
#include "base/fail.h"
#include "rondel/internal/rnn_modes.h"
#include "rondel/rnn_config.h"

namespace rondel {

// Throws an Error whose message starts with the layer's mode, as in "LSTM: ...".
template <class... Parts>
[[noreturn]] void fail_in(const RnnConfig& config, const Parts&... parts) {
  fail(to_string(config.mode), ": ", parts...);
}

// The dtype and device that all the tensors of a call share.
struct Place {
  DType dtype = DType::float32;
  Device device = kCpu;

  friend bool operator==(const Place&, const Place&) = default;
};

// What the cell of this mode declares: its gates, its states, and what it saves for the backward pass.
const math::CellTraits& traits_of(RnnMode mode);

void validate(const RnnConfig& config);

// Throws unless `tensor` is undefined, or is contiguous with this shape and place.
void check_tensor(const RnnConfig& config, std::string_view name, const Tensor& tensor, const Shape& shape,
                  Place place);

// Applies `check_tensor` to a list in the order of weight_infos. `suffix` is added to the names in messages.
void check_weights(const RnnConfig& config, std::span<const Tensor> tensors, Place place,
                   std::string_view suffix);

// Throws if one of the layer's matrices has a weight that its precision cannot hold.
void check_range(const LayerShape& shape, const LayerWeights<const float>& weights);

inline int64_t unit_count(const RnnConfig& config) { return config.num_layers * config.directions(); }

inline LayerShape layer_shape(const RnnConfig& config, int64_t layer, Precision precision = Precision::ieee) {
  return {config.mode,
          traits_of(config.mode),
          layer == 0 ? config.input_size : config.output_size(),
          config.hidden_size,
          config.proj_size,
          config.bias,
          config.layer_norm,
          config.recurrent_dropout > 0.0,
          precision};
}

// Groups a list of tensors or arrays in the order of weight_infos by unit. An empty list gives null pointers.
template <class T, class List>
std::vector<LayerWeights<T>> weights_by_unit(const RnnConfig& config, const List& list) {
  std::vector<LayerWeights<T>> units(unit_count(config));
  if (list.empty()) return units;
  const LayerShape shape = layer_shape(config, 0);
  auto next = list.begin();
  for (LayerWeights<T>& unit : units) {
    for_each_weight(shape, unit, [&](const char*, T*& weight, int64_t, int64_t) {
      if constexpr (std::is_pointer_v<typename List::value_type>) {
        weight = *next++;
      } else {
        weight = (next++)->template data<T>();
      }
    });
  }
  return units;
}

}  // namespace rondel
