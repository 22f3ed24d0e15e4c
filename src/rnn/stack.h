// A stack of layers over rows in packed order: directions side by side, and dropout between layers.
// It allocates and throws only where its back end does, and every member of the crew makes the same call. A
// run has at least one row.
#pragma once

#include <cstdint>
#include <span>

#include "backend/backend.h"
#include "base/arena.h"
#include "rondel/execution.h"
#include "rondel/rnn_config.h"

namespace rondel {

template <class T>
struct Stack {
  const RnnConfig& config;
  const Backend<T>& backend;
  std::span<const LayerWeights<const T>> weights;  // by unit; empty if there is `packed`
  std::span<const T* const> packed;                // by unit; may be empty
  Schedule schedule;
  double dropout = 0.0;  // both 0 unless training
  double recurrent_dropout = 0.0;
  RandomState random = {};
  const LayerLibrary<T>* library = nullptr;  // if set, it runs the layers
  bool reversed = false;  // the only direction goes backwards; for inference without a library
  Precision precision = Precision::ieee;  // of `packed`

  // Values in one layer's output, rows of a state, and values in the masks of recurrent dropout.
  int64_t output_count() const { return schedule.rows() * config.output_size(); }
  int64_t state_rows() const { return config.num_layers * config.directions() * schedule.batch; }
  int64_t h_mask_count() const { return state_rows() * config.state_size(); }
  int64_t tape_size() const;

  // Where the dropout on this layer's output starts to draw. Recurrent dropout follows the last of them.
  RandomState random_at(int64_t layer) const {
    const int64_t words = dropout > 0.0 ? layer * round_up(output_count(), 4) : 0;
    return {random.seed, random.offset + static_cast<uint64_t>(words)};
  }
  RandomState random_after() const {
    const int64_t words = recurrent_dropout > 0.0 ? round_up(h_mask_count(), 4) : 0;
    return {random.seed, random_at(config.num_layers - 1).offset + static_cast<uint64_t>(words)};
  }

  // The crew member's share of the dropout on this layer's output, or on its gradient. No x gives the
  // factors.
  void drop(int64_t layer, const T* x, T* y, const Crew& crew) const {
    backend.draw({math::DrawKind::dropout, dtype_of<T>, random_at(layer), output_count(), y, dropout, 0, x},
                 crew.share(output_count(), Arena<T>::kLine));
  }

  // [state_rows, state_size], in the order of the caller's h.
  void draw_h_masks(T* factors) const {
    backend.draw({math::DrawKind::dropout, dtype_of<T>, random_at(config.num_layers - 1), h_mask_count(),
                  factors, recurrent_dropout},
                 {0, h_mask_count()});
  }
};

// Each may be null.
template <class T>
struct StackVariants {
  const bool* resets[2] = {};  // [rows] for each direction
  const T* h_masks = nullptr;  // [units, batch, state_size]
};

// The multiply-adds of a forward pass, with an allowance for reading the weights.
double work_of(const RnnConfig& config, const Schedule& schedule);

// How many threads have enough work. Less is enough where a Pace sees to it that they are awake.
int useful_threads(const RnnConfig& config, const Schedule& schedule, bool is_paced = false);

template <class T>
class StackForward {
 public:
  struct Args {
    const T* x;               // [rows, input_size]
    T* y;                     // [rows, output_size]
    T* h;                     // [units, batch, state_size] the initial state, which becomes the final one
    T* c;                     // [units, batch, hidden_size] likewise, for an LSTM
    T* tape;                  // null unless `records`
    T* c_sequence = nullptr;  // [rows, directions * hidden_size]
    StackVariants<T> variants = {};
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
    const T* dc_sequence;
    StackVariants<T> variants;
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
