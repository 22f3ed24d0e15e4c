#include "rnn/frozen.h"

#include "backend/precision.h"
#include "rnn/call.h"
#include "rnn/config.h"

namespace rondel {

void FrozenRnn::Packed::check_precision(const RunOptions& options) const {
  if (options.precision.value_or(precision) != precision)
    fail_in(config, "precision is ", to_string(*options.precision), ", and the layer was frozen in ",
            to_string(precision));
}

void FrozenRnn::Packed::forward(const RnnInput& input, RnnOutput& output, const RunOptions& options,
                                bool allocates) const {
  if (input.training || output.tape.values.defined())
    fail_in(config, "a frozen layer cannot train; use the Rnn it came from");
  check_precision(options);
  const Batch batch(config, input, {});
  const Executor executor(kCpu, options, "");
  Stack<float> layers = stack(batch.schedule());
  layers.random = input.random;
  const Call<float> call{executor, layers, batch, input};
  if (allocates) output = call.allocate_output();
  call.forward(output);
}

FrozenRnn::FrozenRnn(const Rnn& rnn, std::optional<Precision> precision) {
  const RnnConfig& config = rnn.config();
  if (rnn.dtype() != DType::float32) {
    fail_in(config, "the weights have dtype ", to_string(rnn.dtype()), ", freezing expects float32");
  }
  if (rnn.device() != kCpu)
    fail_in(config, "the weights are on ", to_string(rnn.device()), ", freezing expects cpu");
  auto packed = std::make_shared<Packed>(
      Packed{config, cpu_backend(), checked_on(kCpu, precision.value_or(default_precision()))});
  const auto weights = weights_by_unit<const float>(config, rnn.weights());
  for (int64_t unit = 0; unit < unit_count(config); ++unit) {
    const LayerShape shape = layer_shape(config, unit / config.directions(), packed->precision);
    float* const block =
        packed->blocks.emplace_back(Tensor::empty({packed->backend.packed_size(shape)})).data();
    check_range(shape, weights[unit]);
    packed->backend.pack(shape, weights[unit], block);
    packed->units.push_back(block);
  }
  packed_ = std::move(packed);
}

const RnnConfig& FrozenRnn::config() const { return packed_->config; }

Precision FrozenRnn::precision() const { return packed_->precision; }

RnnOutput FrozenRnn::forward(const RnnInput& input, const RunOptions& options) const {
  RnnOutput output;
  packed_->forward(input, output, options, true);
  return output;
}

void FrozenRnn::forward_into(const RnnInput& input, RnnOutput& output, const RunOptions& options) const {
  packed_->forward(input, output, options, false);
}

}  // namespace rondel
