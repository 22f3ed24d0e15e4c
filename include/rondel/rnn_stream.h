// Inference: weights that are packed once, and streams that step through a sequence as it arrives.
// In ieee, both give the bits that Rnn::forward gives.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "rondel/rnn.h"

namespace rondel {

// The weights of a float32 Rnn on the CPU, copied into the order that the kernels read. It never changes;
// copies share the weights, and any number of threads may use it at once.
class FrozenRnn {
 public:
  // Its calls cannot ask for another precision.
  explicit FrozenRnn(const Rnn& rnn, std::optional<Precision> precision = {});

  const RnnConfig& config() const;
  Precision precision() const;

  // As in Rnn, without training.
  RnnOutput forward(const RnnInput& input, const RunOptions& options = {}) const;
  void forward_into(const RnnInput& input, RnnOutput& output, const RunOptions& options = {}) const;

 private:
  friend class RnnStream;
  struct Packed;
  std::shared_ptr<const Packed> packed_;
};

// One caller's state and working memory. Not for two threads at once.
class RnnStream {
 public:
  // `batch` sequences that advance together from zero state. The layer cannot be bidirectional.
  // A stream runs on one thread unless `options.threads` is more.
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

  // The live state, shaped as in RnnInput. Read it to save a stream, write it to restore one.
  const Tensor& h() const;
  const Tensor& c() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rondel
