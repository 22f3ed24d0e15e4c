#include "rondel/rnn.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/precision.h"
#include "base/float_mode.h"
#include "math/philox.h"
#include "rnn/call.h"
#include "rnn/config.h"

namespace rondel {
namespace {

// Dropout samples from subsequence 0, so one seed can serve both without tying masks to weights.
constexpr uint64_t kWeightSubsequence = 1;

std::vector<Tensor> initial_weights(const RnnConfig& config, uint64_t seed) {
  const IeeeFloatMode mode;
  std::vector<Tensor> weights;
  uint64_t index = 0;
  math::PhiloxWords block{};
  for (RnnWeightInfo& info : weight_infos(config)) {
    const std::span<float> values = weights.emplace_back(Tensor::zeros(std::move(info.shape))).values();
    if (info.name.starts_with("gain")) std::ranges::fill(values, 1.0F);
    if (info.name.starts_with("gain") || info.name.starts_with("shift_c")) continue;
    const float bound = 1.0F / std::sqrt(static_cast<float>(config.hidden_size));
    for (float& value : values) {
      if (index % 4 == 0) block = math::philox(seed, index / 4, kWeightSubsequence);
      value = (2.0F * math::unit_below_one<float>(&block.word[index++ % 4]) - 1.0F) * bound;
    }
  }
  return weights;
}

// Calls body(call) with a Call of the weights' own type.
template <class Body>
void with_call(const Rnn& rnn, const RnnInput& input, const RnnTape& dropout_state, const RunOptions& options,
               const char* range, const Body& body) {
  const RnnConfig& config = rnn.config();
  const Batch batch(config, input, {rnn.dtype(), rnn.device()});
  RunOptions resolved = options;
  if (!options.precision && !is_low_precision(default_precision())) resolved.precision = default_precision();
  const Executor executor(rnn.device(), resolved, range);
  if (options.precision && is_low_precision(*options.precision))
    fail_in(config, "precision is ", to_string(*options.precision),
            ", which needs a frozen layer; here it is ieee");
  const auto call = [&]<class T>(T) {
    const Backend<T>& backend = executor.backend<T>();
    const auto weights = weights_by_unit<const T>(config, rnn.weights());
    const double recurrent_dropout = dropout_state.training ? config.recurrent_dropout : 0.0;
    const bool has_variants = config.layer_norm || config.recurrent_dropout > 0.0 || input.resets.defined() ||
                              input.return_c_sequence;
    const bool uses_library = !has_variants && config.mode <= RnnMode::GRU && backend.library != nullptr &&
                              batch.schedule().steps <= backend.library->max_steps;
    const Stack<T> stack{.config = config,
                         .backend = backend,
                         .weights = weights,
                         .packed = {},
                         .schedule = batch.schedule(),
                         .dropout = dropout_state.training && config.num_layers > 1 ? config.dropout : 0.0,
                         .recurrent_dropout = recurrent_dropout,
                         .random = dropout_state.random,
                         .library = uses_library ? backend.library : nullptr};
    body(Call<T>{executor, stack, batch, input});
  };
  if (rnn.dtype() == DType::float64) return call(0.0);
  call(0.0F);
}

bool leaves_masks_to_layer(const RnnConfig& config, const RnnInput& input) {
  const bool has_dropout = (config.dropout > 0 && config.num_layers > 1) || config.recurrent_dropout > 0;
  return input.training && has_dropout && input.random == kLayersRandomState;
}

}  // namespace

Rnn::Rnn(const RnnConfig& config, uint64_t seed) : config_(config), weights_(initial_weights(config, seed)) {
  *next_seed_ = seed;
}

Rnn::Rnn(const RnnConfig& config, std::vector<Tensor> weights)
    : config_(config), weights_(std::move(weights)) {
  validate(config);
  const Place place = weights_.empty() ? Place{} : Place{dtype(), device()};
  check_weights(config, weights_, place, "");
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!weights_[i].defined()) fail_in(config, weight_infos(config)[i].name, " is missing");
  }
  if (place.device == kMeta || (place.dtype != DType::float32 && place != Place{DType::float64, kCpu})) {
    fail_in(config, "the weights are ", to_string(place.dtype), " on ", to_string(place.device),
            ", expected float32 on cpu or cuda, or float64 on cpu");
  }
}

const Tensor& Rnn::weight(std::string_view name) const {
  const std::vector<RnnWeightInfo> infos = weight_infos(config_);
  for (size_t i = 0; i < infos.size(); ++i) {
    if (infos[i].name == name) return weights_[i];
  }
  fail_in(config_, "no weight is named \"", name, "\", expected one of ", infos.front().name, " to ",
          infos.back().name);
}

Rnn Rnn::to(Device device) const {
  std::vector<Tensor> moved;
  for (const Tensor& weight : weights_) moved.push_back(weight.to(device));
  Rnn copy(config_, std::move(moved));
  copy.next_seed_ = next_seed_;
  return copy;
}

Shape Rnn::tape_shape(const RnnInput& input, const RunOptions& options) const {
  Shape shape;
  with_call(*this, input, {}, options, "rondel tape", [&](const auto& call) { shape = call.tape_shape(); });
  return shape;
}

RnnTape Rnn::next_dropout_state(const RnnInput& input) const {
  if (!leaves_masks_to_layer(config_, input)) return {{}, input.training, input.random};
  // The step is large, so that layers with the seeds 0, 1, 2 and so on never share masks.
  return {{}, true, {.seed = next_seed_->fetch_add(uint64_t{1} << 32U)}};
}

RnnOutput Rnn::forward(const RnnInput& input, const RunOptions& options) const {
  RnnOutput output;
  with_call(*this, input, next_dropout_state(input), options, "rondel forward", [&](const auto& call) {
    output = call.allocate_output();
    call.forward(output);
  });
  return output;
}

void Rnn::forward_into(const RnnInput& input, RnnOutput& output, const RunOptions& options) const {
  with_call(*this, input, next_dropout_state(input), options, "rondel forward",
            [&](const auto& call) { call.forward(output); });
}

RnnGradients Rnn::backward(const RnnInput& input, const RnnTape& tape, const RnnOutputGradients& upstream,
                           const RunOptions& options) const {
  RnnGradients gradients;
  with_call(*this, input, tape, options, "rondel backprop", [&](const auto& call) {
    const auto empty = [&](const Shape& shape) { return Tensor::empty(shape, dtype(), device()); };
    gradients = {.x = empty(input.x.shape()), .h = empty(call.batch.h_shape())};
    if (has_c(config_.mode)) gradients.c = empty(call.batch.c_shape());
    for (const Tensor& weight : weights_) gradients.weights.push_back(empty(weight.shape()));
    call.backward(tape.values, upstream, gradients);
  });
  return gradients;
}

void Rnn::backward_into(const RnnInput& input, const RnnTape& tape, const RnnOutputGradients& upstream,
                        const RnnGradients& gradients, const RunOptions& options) const {
  with_call(*this, input, tape, options, "rondel backprop",
            [&](const auto& call) { call.backward(tape.values, upstream, gradients); });
}

RnnDropoutMasks Rnn::dropout_masks(const RnnInput& input, const RunOptions& options) const {
  const IeeeFloatMode mode;
  if (leaves_masks_to_layer(config_, input))
    fail_in(config_, "dropout_masks needs input.random; for a pass that has run, it is tape.random");
  RnnDropoutMasks masks;
  with_call(*this, input, next_dropout_state(input), options, "rondel masks",
            [&](const auto& call) { masks = call.dropout_masks(); });
  return masks;
}

}  // namespace rondel
