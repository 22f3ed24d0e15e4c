// A stack of layers over rows in packed order: directions side by side, and dropout between layers.
// Like a kernel it neither allocates nor throws, and every member of the crew makes the same call. A run
// has at least one row.
#pragma once

#include <cstdint>
#include <span>

#include "backend/backend.h"
#include "base/arena.h"
#include "rondel/rnn_config.h"

namespace rondel {

template <class T>
struct Stack {
  const RnnConfig& config;
  const Backend<T>& backend;
  std::span<const LayerWeights<const T>> weights;  // by unit; empty if there is `packed`
  std::span<const T* const> packed;                // by unit; may be empty
  Schedule schedule;
  double dropout = 0.0;  // 0 unless training
  RandomState random = {};

  // Values in one layer's output.
  int64_t output_count() const { return schedule.rows() * config.output_size(); }

  // Where the dropout on this layer's output starts to draw.
  RandomState random_at(int64_t layer) const {
    const int64_t words = dropout > 0.0 ? layer * round_up(output_count(), 4) : 0;
    return {random.seed, random.offset + static_cast<uint64_t>(words)};
  }

  // The crew member's share of the dropout on this layer's output, or on its gradient.
  void drop(int64_t layer, const T* x, T* y, const Crew& crew) const {
    backend.dropout({x, y, crew.share(output_count(), Arena<T>::kLine), dropout, random_at(layer)});
  }
};

// How many of `requested` threads have enough work to repay waking them.
int useful_threads(const RnnConfig& config, const Schedule& schedule, int requested);

template <class T>
class StackForward {
 public:
  struct Args {
    const T* x;  // [rows, input_size]
    T* y;        // [rows, output_size]
    T* h;        // [units, batch, state_size] the initial state, which becomes the final one
    T* c;        // [units, batch, hidden_size] likewise, for an LSTM
    T* tape;     // null unless `records`
  };

  // Takes its working memory from `arena`. It may then run a stack with fewer steps, too.
  StackForward(const Stack<T>& stack, bool records, int threads, Arena<T>& arena);

  void run(const Stack<T>& stack, const Args& args, const Crew& crew) const;

 private:
  T* between_[2];      // layers' outputs, in turn
  Matrix<T> scratch_;  // a row for each direction that runs at the same time
};

template <class T>
class StackBackward {
 public:
  struct Args {
    const T* x;
    const T* tape;
    Matrix<const T> dy;  // [rows, output_size]
    T* dh;               // for the final state; becomes that for the initial one if `wants_state`
    T* dc;
    bool wants_state;
    T* dx;                                       // may be null
    std::span<const LayerWeights<T>> d_weights;  // by unit
  };

  StackBackward(const Stack<T>& stack, bool wants_dx, int threads, Arena<T>& arena);

  void run(const Stack<T>& stack, const Args& args, const Crew& crew) const;

 private:
  T* between_[2];  // the gradients of layers' outputs, in turn
  T* reverse_dx_;  // what the reverse direction adds to the gradient of a layer's input
  T* dropped_;     // a layer's input, made again from the output below it
  Matrix<T> scratch_;
};

}  // namespace rondel
