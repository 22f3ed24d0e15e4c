// Building an Rnn from the names and shapes of the weights in a PyTorch state dict.
#include <set>

#include "io/files.h"
#include "rondel/cast.h"
#include "rondel/internal/dtype_info.h"

namespace rondel {
namespace {

// The tensors under one prefix, looked up by the names that a layer gives them. A cell's keys lack the "_l0".
class Weights {
 public:
  Weights(const NamedTensors& tensors, std::string_view prefix)
      : tensors_(tensors),
        prefix_(std::string(prefix) + (prefix.empty() || prefix.ends_with('.') ? "" : ".")),
        is_cell_(!tensors.contains(prefix_ + "weight_ih_l0")) {
    if (!has("weight_ih_l0")) fail("no layer has the prefix ", excerpt(prefix), "; ", prefixes());
  }

  std::string key(std::string_view name) const {
    return prefix_ + std::string(is_cell_ && name.ends_with("_l0") ? name.substr(0, name.size() - 3) : name);
  }
  bool has(std::string_view name) const { return tensors_.contains(key(name)); }

  const Tensor& get(std::string_view name) const {
    if (!has(name)) fail("the state dict has no ", excerpt(key(name)));
    return tensors_.at(key(name));
  }

  const Shape& matrix(std::string_view name) const {
    const Shape& shape = get(name).shape();
    if (shape.size() != 2 || get(name).numel() == 0)
      fail(excerpt(key(name)), " has shape ", bracketed(shape), ", expected a matrix");
    return shape;
  }

  // Throws for a weight that is not among `used`: it shows that the inferred layer is not the one that was
  // saved.
  void check_nothing_is_left(const std::set<std::string>& used) const {
    for (const std::string_view kind : {"weight_", "bias_", "gain_", "shift_"}) {
      const std::string start = prefix_ + std::string(kind);
      for (auto each = tensors_.lower_bound(start); each != tensors_.end() && each->first.starts_with(start);
           ++each) {
        if (!used.contains(each->first) && each->first.find('.', start.size()) == std::string::npos) {
          fail(excerpt(each->first), " does not belong to the layer that the other weights describe");
        }
      }
    }
  }

 private:
  std::string prefixes() const {
    std::string found;
    for (const auto& [name, tensor] : tensors_) {
      if (found.size() < 1000 && (name.ends_with("weight_ih_l0") || name.ends_with("weight_ih"))) {
        found.append(found.empty() ? "" : ", ").append(excerpt(name.substr(0, name.rfind("weight_ih"))));
      }
    }
    return found.empty() ? "the state dict has no recurrent layer" : "the state dict has " + found;
  }

  const NamedTensors& tensors_;
  std::string prefix_;
  bool is_cell_;
};

RnnConfig infer_config(const Weights& weights, const StateDictOptions& options) {
  const Shape& hh = weights.matrix("weight_hh_l0");
  const bool projects = weights.has("weight_hr_l0");
  RnnConfig config{.input_size = weights.matrix("weight_ih_l0")[1],
                   .hidden_size = projects ? weights.matrix("weight_hr_l0")[1] : hh[1],
                   .bias = weights.has("bias_ih_l0"),
                   .batch_first = options.batch_first,
                   .dropout = options.dropout,
                   .bidirectional = weights.has("weight_ih_l0_reverse"),
                   .proj_size = projects ? hh[1] : 0,
                   .layer_norm = weights.has("gain_ih_l0"),
                   .recurrent_dropout = options.recurrent_dropout};
  const int64_t gates = hh[0] % config.hidden_size == 0 ? hh[0] / config.hidden_size : 0;
  if (gates != 1 && gates != 3 && gates != 4) {
    fail(excerpt(weights.key("weight_hh_l0")), " has shape ", bracketed(hh), ", expected 1, 3 or 4 gates of ",
         config.hidden_size, " rows");
  }
  if (gates == 1 && !options.relu) {
    fail(excerpt(weights.key("weight_hh_l0")),
         " is of a plain RNN, whose weights do not show its nonlinearity; ",
         "give nonlinearity=\"tanh\" or \"relu\", or in C++ StateDictOptions::relu");
  }
  if (gates == 1) config.mode = options.relu == true ? RnnMode::RNN_RELU : RnnMode::RNN_TANH;
  if (gates > 1) config.mode = gates == 4 ? RnnMode::LSTM : RnnMode::GRU;
  while (weights.has("weight_ih_l" + std::to_string(config.num_layers))) ++config.num_layers;
  return config;
}

}  // namespace

Rnn rnn_from_state_dict(const NamedTensors& tensors, std::string_view prefix,
                        const StateDictOptions& options) {
  const Weights weights(tensors, prefix);
  const RnnConfig config = infer_config(weights, options);
  std::vector<Tensor> found;
  std::set<std::string> used;
  for (const RnnWeightInfo& info : weight_infos(config)) {
    const Tensor& tensor = weights.get(info.name);
    const std::string& key = *used.insert(weights.key(info.name)).first;
    if (tensor.shape() != info.shape || dtype_info(tensor.dtype()).kind != DTypeKind::floating) {
      fail(excerpt(key), " is ", to_string(tensor.dtype()), " of shape ", bracketed(tensor.shape()),
           ", expected floats of shape ", bracketed(info.shape));
    }
    found.push_back(tensor.dtype() == DType::float32 ? tensor.contiguous() : cast(tensor, DType::float32));
  }
  weights.check_nothing_is_left(used);
  return {config, std::move(found)};
}

}  // namespace rondel
