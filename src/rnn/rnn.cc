#include "rondel/rnn.h"

#include <cmath>
#include <utility>

#include "base/float_mode.h"
#include "math/philox.h"
#include "rnn/call.h"
#include "rnn/config.h"

namespace rondel {
namespace {

// Dropout draws from subsequence 0, so one seed can serve both without tying masks to weights.
constexpr uint64_t kWeightSubsequence = 1;

std::vector<Tensor> random_weights(const RnnConfig& config, uint64_t seed) {
  const IeeeFloatMode mode;
  std::vector<Tensor> weights;
  uint64_t index = 0;
  math::PhiloxWords block{};
  for (RnnWeightInfo& info : weight_infos(config)) {
    const float bound = 1.0F / std::sqrt(static_cast<float>(config.hidden_size));
    for (float& value : weights.emplace_back(Tensor::empty(std::move(info.shape))).values()) {
      if (index % 4 == 0) block = math::philox(seed, index / 4, kWeightSubsequence);
      value = (2.0F * math::unit_uniform(block.word[index++ % 4]) - 1.0F) * bound;
    }
  }
  return weights;
}

// Calls body(stack) with a Stack of the weights' own type.
template <class Body>
void with_stack(const Rnn& rnn, const Batch& batch, bool training, RandomState random, const Body& body) {
  const auto call = [&]<class T>(T) {
    const RnnConfig& config = rnn.config();
    const double dropout = training && config.num_layers > 1 ? config.dropout : 0.0;
    const auto weights = weights_by_unit<const T>(config, rnn.weights());
    body(Stack<T>{config, backend_for<T>(), weights, {}, batch.schedule(), dropout, random});
  };
  if (rnn.dtype() == DType::float64) return call(0.0);
  call(0.0F);
}

}  // namespace

Rnn::Rnn(const RnnConfig& config, uint64_t seed) : config_(config), weights_(random_weights(config, seed)) {}

Rnn::Rnn(const RnnConfig& config, std::vector<Tensor> weights)
    : config_(config), weights_(std::move(weights)) {
  validate(config);
  check_weights(config, weights_, weights_.empty() ? DType::float32 : dtype(), "");
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!weights_[i].defined()) fail_in(config, weight_infos(config)[i].name, " is missing");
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

RnnOutput Rnn::forward(const RnnInput& input, const RunOptions& options) const {
  RnnOutput output = allocate_output(config_, Batch(config_, input, dtype()), dtype(), input.training);
  forward_into(input, output, options);
  return output;
}

void Rnn::forward_into(const RnnInput& input, RnnOutput& output, const RunOptions& options) const {
  const Batch batch(config_, input, dtype());
  with_stack(*this, batch, input.training, input.random,
             [&](const auto& stack) { call_forward(stack, batch, input, output, options); });
}

RnnGradients Rnn::backward(const RnnInput& input, const RnnTape& tape, const RnnOutputGradients& upstream,
                           const RunOptions& options) const {
  const Batch batch(config_, input, dtype());
  RnnGradients gradients{.x = Tensor::empty(input.x.shape(), dtype()),
                         .h = Tensor::empty(batch.h_shape(), dtype())};
  if (config_.mode == RnnMode::LSTM) gradients.c = Tensor::empty(batch.c_shape(), dtype());
  for (const Tensor& weight : weights_) gradients.weights.push_back(Tensor::empty(weight.shape(), dtype()));
  backward_into(input, tape, upstream, gradients, options);
  return gradients;
}

void Rnn::backward_into(const RnnInput& input, const RnnTape& tape, const RnnOutputGradients& upstream,
                        const RnnGradients& gradients, const RunOptions& options) const {
  const Batch batch(config_, input, dtype());
  with_stack(*this, batch, tape.training, tape.random, [&](const auto& stack) {
    call_backward(stack, batch, input, tape.values, upstream, gradients, options);
  });
}

std::vector<Tensor> Rnn::dropout_masks(const RnnInput& input) const {
  const Batch batch(config_, input, dtype());
  const IeeeFloatMode mode;
  std::vector<Tensor> masks;
  with_stack(*this, batch, input.training, input.random, [&]<class T>(const Stack<T>& stack) {
    for (int64_t layer = 0; stack.dropout > 0.0 && layer + 1 < config_.num_layers; ++layer) {
      std::vector<T> packed(stack.output_count(), T(1));
      stack.drop(layer, packed.data(), packed.data(), Crew{});
      T* const mask =
          masks.emplace_back(Tensor::empty(batch.sequence_shape(config_.output_size()), dtype())).data<T>();
      if (batch.in_order()) {
        std::ranges::copy(packed, mask);
      } else {
        batch.scatter(packed.data(), config_.output_size(), mask, Crew{});
      }
    }
  });
  return masks;
}

}  // namespace rondel
