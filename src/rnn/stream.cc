#include <algorithm>
#include <vector>

#include "base/pace.h"
#include "base/precision.h"
#include "rnn/call.h"
#include "rnn/config.h"
#include "rondel/rnn_stream.h"

namespace rondel {

struct FrozenRnn::Packed {
  RnnConfig config;
  const Backend<float>& backend;  // the order of the weights is this one's
  Precision precision;
  std::vector<Tensor> blocks = {};
  std::vector<const float*> units = {};

  Stack<float> stack(const Schedule& schedule) const {
    return {.config = config,
            .backend = backend,
            .weights = {},
            .packed = units,
            .schedule = schedule,
            .precision = precision};
  }

  void check_precision(const RunOptions& options) const {
    if (options.precision.value_or(precision) != precision)
      fail_in(config, "precision is ", to_string(*options.precision), ", and the layer was frozen in ",
              to_string(precision));
  }

  void forward(const RnnInput& input, RnnOutput& output, const RunOptions& options, bool allocates) const {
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
};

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

struct RnnStream::State {
  // A long input is taken in pieces of about this many rows, which bounds the working memory.
  static constexpr int64_t kPieceRows = 64;

  State(std::shared_ptr<const FrozenRnn::Packed> frozen, int64_t batch, const RunOptions& options)
      : weights(std::move(frozen)),
        h(Tensor::zeros({weights->config.num_layers, batch, weights->config.state_size()})),
        c(weights->config.mode == RnnMode::LSTM
              ? Tensor::zeros({weights->config.num_layers, batch, weights->config.hidden_size})
              : Tensor()),
        h_bytes(h.storage().hold()),
        c_bytes(c.storage().hold()),
        longest{ceil_div(kPieceRows, batch), batch},
        threads(options.threads == 0 ? 1 : requested_threads(options)),
        borrow_openmp(options.borrow_openmp),
        layers([](int64_t nbytes) { return Storage(nbytes); }, weights->stack(longest), false, threads) {}

  std::shared_ptr<const FrozenRnn::Packed> weights;
  Tensor h;
  Tensor c;
  // So that nothing can move the state.
  std::shared_ptr<std::byte> h_bytes;
  std::shared_ptr<std::byte> c_bytes;
  Schedule longest;
  int threads;
  bool borrow_openmp;
  Pace pace;
  Workspace<float, StackForward<float>> layers;
};

RnnStream::RnnStream(const FrozenRnn& rnn, int64_t batch, const RunOptions& options) {
  if (rnn.config().bidirectional)
    fail_in(rnn.config(), "a bidirectional layer needs its sequence whole, and cannot stream");
  if (batch < 1) fail_in(rnn.config(), "batch is ", batch, ", a stream expects 1 or more");
  rnn.packed_->check_precision(options);
  state_ = std::make_unique<State>(rnn.packed_, batch, options);
}

RnnStream::RnnStream(RnnStream&& other) noexcept = default;
RnnStream& RnnStream::operator=(RnnStream&& other) noexcept = default;
RnnStream::~RnnStream() = default;

void RnnStream::step(std::span<const float> x, std::span<float> y) {
  const State& state = *state_;
  const RnnConfig& config = state.weights->config;
  const int64_t batch = state.longest.batch;
  const int64_t x_step = batch * config.input_size;
  const int64_t y_step = batch * config.output_size();
  const int64_t steps = std::ssize(x) / x_step;
  if (std::ssize(x) != steps * x_step) {
    fail_in(config, "x has ", x.size(), " values, expected a multiple of batch * input_size = ", x_step);
  }
  if (std::ssize(y) != steps * y_step) {
    fail_in(config, "y has ", y.size(), " values, expected ", steps * y_step, " for the ", steps,
            " steps of x");
  }
  auto* const h = reinterpret_cast<float*>(state.h_bytes.get());
  auto* const c = reinterpret_cast<float*>(state.c_bytes.get());
  const Schedule whole{steps, batch};
  state_->pace.run(std::min(useful_threads(config, whole, true), state.threads), work_of(config, whole),
                   state.borrow_openmp, [&](const Crew& crew) {
                     for (int64_t done = 0; done < steps; done += state.longest.steps) {
                       const Schedule piece{std::min(state.longest.steps, steps - done), batch};
                       state.layers->run(state.weights->stack(piece),
                                         {&x[done * x_step], &y[done * y_step], h, c, nullptr}, crew);
                     }
                   });
}

void RnnStream::reset() noexcept {
  std::fill_n(state_->h_bytes.get(), state_->h.storage().nbytes(), std::byte{0});
  std::fill_n(state_->c_bytes.get(), state_->c.storage().nbytes(), std::byte{0});
}

const Tensor& RnnStream::h() const { return state_->h; }
const Tensor& RnnStream::c() const { return state_->c; }

}  // namespace rondel
