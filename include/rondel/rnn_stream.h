// Inference: weights that are packed once, and streams that step through a sequence as it arrives.
// In the precision ieee, both give the same bits as Rnn::forward.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "rondel/rnn.h"

namespace rondel {

// An Rnn for inference: the weights of a float32 Rnn on the CPU, copied and packed in the order that the
// kernels read. It never changes; copies share the weights, and any number of threads may use it at once.
class RONDEL_API FrozenRnn {
 public:
  // Packs the weights in `precision`, or else in default_precision(). Later calls cannot ask for another
  // precision.
  explicit FrozenRnn(const Rnn& rnn, std::optional<Precision> precision = {});

  const RnnConfig& config() const;
  Precision precision() const;

  // As Rnn::forward, without training.
  RnnOutput forward(const RnnInput& input, const RunOptions& options = {}) const;
  // As Rnn::forward_into, without training.
  void forward_into(const RnnInput& input, RnnOutput& output, const RunOptions& options = {}) const;

  struct Packed;  // internal

 private:
  friend class RnnStream;
  std::shared_ptr<const Packed> packed_;
};

// Runs a FrozenRnn on sequences as they arrive. It holds one caller's state and working memory, and is not
// for two threads at once.
class RONDEL_API RnnStream {
 public:
  // Starts `batch` sequences that advance together from zero state. The layer cannot be bidirectional. A
  // stream runs on one thread unless `options.threads` is more.
  explicit RnnStream(const FrozenRnn& rnn, int64_t batch = 1, const RunOptions& options = {});
  RnnStream(RnnStream&& other) noexcept;
  RnnStream& operator=(RnnStream&& other) noexcept;
  ~RnnStream();

  // Advances by any number of steps: x is [steps, batch, input_size] and y is [steps, batch, output_size],
  // even if the layer is batch_first. On one thread it allocates nothing, takes no lock and makes no
  // system call, unless it throws for a wrong size.
  void step(std::span<const float> x, std::span<float> y);

  // Zeroes the state.
  void reset() noexcept;

  // The live hidden state, shaped as RnnInput::h. Read it to save a stream, and write to it to restore one.
  const Tensor& h() const;
  // An LSTM's live cell state, shaped as RnnInput::c. Save and restore it together with h().
  const Tensor& c() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rondel
