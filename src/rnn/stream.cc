#include <algorithm>

#include "rnn/call.h"
#include "rnn/config.h"
#include "rnn/frozen.h"
#include "rondel/rnn_stream.h"
#include "threading/adaptive.h"

namespace rondel {

struct RnnStream::State {
  // A long input is taken in pieces of about this many rows, which bounds the working memory.
  static constexpr int64_t kPieceRows = 64;

  State(std::shared_ptr<const FrozenRnn::Packed> frozen, int64_t batch, const RunOptions& options)
      : weights(std::move(frozen)),
        h(Tensor::zeros({weights->config.num_layers, batch, weights->config.state_size()})),
        c(has_c(weights->config.mode)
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
  // Holding the bytes stops anything from moving the state's memory.
  std::shared_ptr<std::byte> h_bytes;
  std::shared_ptr<std::byte> c_bytes;
  Schedule longest;
  int threads;
  bool borrow_openmp;
  AdaptiveThreading adaptive;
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
  state_->adaptive.run(std::min(useful_threads(config, whole, true), state.threads), work_of(config, whole),
                       state.borrow_openmp, [&](const WorkerContext& workers) {
                         for (int64_t done = 0; done < steps; done += state.longest.steps) {
                           const Schedule piece{std::min(state.longest.steps, steps - done), batch};
                           state.layers->run(state.weights->stack(piece),
                                             {&x[done * x_step], &y[done * y_step], h, c, nullptr}, workers);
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
